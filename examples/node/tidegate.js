// A Tidegate client on the official NATS package. It follows docs/protocol.md and schemas/.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectNats } from "@nats-io/transport-node";

const DEADLINE_MS = 10_000; // outlasts a JetStream leader election
const ATTEMPT_MS = 2_000;
const RETRY_MS = 100;

export class TidegateError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Takes the fields of a profile. */
export async function connect({ url, tenant, principal, user, password }) {
  const nats = await connectNats({
    servers: url.split(","),
    user,
    pass: password,
    inboxPrefix: `_INBOX.${tenant}.${principal}`,
  });
  const subject = `tidegate.v1.${tenant}.${principal}.any`;
  return {
    open: (policy) => new Session(nats, subject).open(policy),
    close: () => nats.close(),
  };
}

/** Whether the action may run just as it is. */
export const allowed = (decision) =>
  decision.verdict === "allow" && !decision.transform_ids?.length;

class Session {
  id = randomUUID();
  #nats;
  #subject;
  #position = 0;
  #recorded = Promise.resolve();

  constructor(nats, subject) {
    this.#nats = nats;
    this.#subject = subject;
  }

  async open(policy) {
    await this.#send({ op: "open", policy: { text: policy } });
    return this;
  }

  /** Returns the message's id. Once a record has failed, so does every later record and check. */
  record(contents, { role, inputs, resultOf } = {}) {
    const id = randomUUID();
    const result_of = resultOf && toolCall(...resultOf);
    this.#recorded = this.#recorded
      .then(() => this.#send({ op: "record", id, contents, role, inputs, result_of }))
      .then(() => id);
    return this.#recorded;
  }

  /** With no `inputs`, everything recorded so far counts. */
  async checkToolCall(name, args, inputs) {
    await this.#recorded;
    return this.#send({ op: "check", action: toolCall(name, args), inputs });
  }

  async end() {
    await this.#send({ op: "end" });
  }

  async #send(fields) {
    const operation = { id: randomUUID(), ...fields }; // the same id on every try
    const deadline = Date.now() + DEADLINE_MS;
    for (;;) {
      const { result, position = 0 } = await this.#try(operation);
      this.#position = Math.max(this.#position, position);
      if (result.type !== "error") return result;
      if (result.code !== "unavailable" || Date.now() >= deadline) {
        throw new TidegateError(result.code, result.message);
      }
      await sleep(RETRY_MS);
    }
  }

  async #try(operation) {
    const request = { session: this.id, operation, position: this.#position };
    const body = JSON.stringify({ ...request, budget_ms: ATTEMPT_MS });
    try {
      return (await this.#nats.request(this.#subject, body, { timeout: ATTEMPT_MS })).json();
    } catch (error) {
      return { result: { type: "error", code: "unavailable", message: error.message } };
    }
  }
}

const toolCall = (name, args = {}) => ({
  kind: "tool",
  name,
  args: typeof args === "string" ? args : JSON.stringify(args),
});
