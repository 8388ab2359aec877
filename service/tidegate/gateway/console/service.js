// Asking the gateway, as whoever has signed in.

const KEY = "tidegate-login"; // in local storage, since a link from a chat opens a new tab
const PATIENCE = 30_000; // milliseconds

// `passing` says that asking again may work.
export class Failure extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
    this.passing = status === 0 || status === 429 || status > 500;
  }
}

export const login = () => JSON.parse(localStorage.getItem(KEY));
export const signOut = () => localStorage.removeItem(KEY);

export async function signIn(authorization) {
  localStorage.setItem(KEY, JSON.stringify(await post("/v1/sign-in", authorization)));
}

export function ask(token, name, body, signal, patience) {
  return post(`/console/api/${name}`, `Bearer ${token}`, body, signal, patience);
}

async function post(path, authorization, body, signal, patience = PATIENCE) {
  let response, answer;
  try {
    response = await fetch(path, {
      method: "POST",
      headers: { authorization, "content-type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([AbortSignal.timeout(patience), ...(signal ? [signal] : [])]),
    });
    answer = await response.json();
  } catch {
    signal?.throwIfAborted();
    throw new Failure("the gateway does not answer");
  }
  signal?.throwIfAborted();
  if (!response.ok) throw new Failure(answer.error?.message ?? "", response.status);
  return answer;
}
