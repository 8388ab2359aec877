// Compiled, and never run, against the types that are generated from the schemas.
import type { AdminOperations } from "./admin.schema";
import type { FeedRow } from "./feed-row.schema";
import type { LogEntry } from "./log-entry.schema";
import type { Reply } from "./reply.schema";
import type { Check, Requests, SessionRequest } from "./request.schema";

const action = { kind: "tool", name: "search", args: "{}" } as const;
const check: Check = { op: "check", id: "1", action, metadata: [["user", "role", "admin"]] };
const traced: SessionRequest = { session: "s", operation: check, traceparent: "00-…" };
export const requests: Requests = [
  { session: "s", operation: { op: "open", id: "o", policy_metadata: [["a", "b", "c"]] } },
  { session: "s", operation: { op: "record", id: "m", contents: "Hi", role: "user", inputs: null } },
  traced,
];
// @ts-expect-error A fact has three parts.
check.metadata = [["user", "role"]];
// @ts-expect-error They are text.
check.metadata = [["user", "age", 3]];
// @ts-expect-error A field is misspelt.
traced.operation = { op: "check", id: "1", action, input: ["m"] };
// @ts-expect-error A record needs its contents.
traced.operation = { op: "record", id: "m" };
// @ts-expect-error Arguments are JSON text.
check.action = { kind: "tool", name: "search", args: {} };
// @ts-expect-error A trace context is text.
traced.traceparent = 7;

export function mayRun({ result }: Reply): boolean {
  // @ts-expect-error Only a decision has a verdict.
  result.verdict;
  if (result.type === "error") throw new Error(`${result.code}: ${result.message}`);
  if (result.type !== "decision") return false;
  const versions: Map<string, string> = new Map(result.data);
  // @ts-expect-error There is no such verdict.
  result.verdict === "allowed";
  return result.verdict === "allow" && !result.transform_ids?.length && versions.size >= 0;
}

declare function admin<Op extends keyof AdminOperations>(
  request: { op: Op } & AdminOperations[Op]["request"],
): AdminOperations[Op]["reply"];

export const asked: string[] | undefined = admin({ op: "list_asks" }).result?.items.map(
  (ask) => ask.decision.id,
);
export const revision: string | undefined = admin({
  op: "push_policy",
  name: "office",
  source: { text: "" },
  metadata: [["a", "b", "c"]],
}).result?.revision;
export const rows: FeedRow[] | undefined = admin({ op: "read_feed" }).result?.rows;
// @ts-expect-error A session's summary is not an ask.
admin({ op: "list_sessions" }).result?.items[0].decision;
// @ts-expect-error It needs a session.
admin({ op: "read_log" });

export function tools(entry: LogEntry): string[] {
  return (entry.events ?? []).flatMap(({ operation }) =>
    operation.op === "check" && operation.action.kind === "tool" ? [operation.action.name] : [],
  );
}

export function rulesThatDenied(row: FeedRow): string[] {
  // @ts-expect-error A row holds no arguments.
  row.args;
  return row.verdict === "deny" ? row.rule_ids : [];
}
