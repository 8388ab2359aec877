// The form that a person signs in with. The address stays as it is, so they go on where they were.

import { make } from "./dom.js";
import { field, sentence, withProperties } from "./parts.js";
import { signIn } from "./service.js";

export function signInForm(notice, onSignedIn) {
  const said = withProperties(make("p.note.ask", notice), { role: "alert" });
  const form = make(
    "form.sign-in",
    make("h1", "Sign in"),
    make(
      "p",
      "Use the ",
      make("code", "user"),
      " and ",
      make("code", "password"),
      " of your profile.",
    ),
    said,
    field("User", "user", { required: true, autocomplete: "username" }),
    field("Password", "password", { type: "password", autocomplete: "current-password" }),
    make(
      "details",
      make("summary", "Use a key in place of a password"),
      field("An nkey or creds file", "key", { type: "file" }),
    ),
    make("button.button.solid", "Sign in"),
    make("p", "Or open the one-time link from ", make("code", "tidegate link"), "."),
  );
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const { user, password, key } = form.elements;
    said.textContent = "Signing in…";
    try {
      const secret = (await key.files[0]?.text()) ?? password.value.trim();
      const bytes = new TextEncoder().encode(`${user.value.trim()}:${secret}`);
      await signIn(
        `Basic ${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`,
      );
      onSignedIn();
    } catch (error) {
      said.textContent = sentence(error.message);
    }
  });
  return form;
}
