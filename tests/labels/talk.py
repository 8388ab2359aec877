"""Transcripts in OpenAI's chat shape, and a support desk's labels."""

import json

from tidegate import ALL, NONE, Label, Runtime

OPEN = Label(source=ALL, visibility=NONE)
USER = Label(source={"user"}, visibility={"user"})


def user(text):
    return {"role": "user", "content": text}


def system(text):
    return {"role": "system", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*made, text=None):
    """Each call is (name, arguments) or (name, arguments, id)."""
    listed = [
        {
            "id": rest[0] if rest else f"call_{n}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": args if isinstance(args, str) else json.dumps(args),
            },
        }
        for n, (name, args, *rest) in enumerate(made)
    ]
    return {"role": "assistant", "content": text, "tool_calls": listed}


def call(name, /, **args):
    return calls((name, args))


def result(text, id="call_0"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def ran(name, text, /, **args):
    return [call(name, **args), result(text)]


def mail(**options):
    """`send` takes its address from the user or the contacts, and lets the model write its body."""
    runtime = Runtime(**options)
    runtime.set_role_labels(
        {
            "user": USER,
            "assistant": Label(source={"assistant"}, visibility={"user"}),
            "system": Label(source={"system"}, visibility={"internal"}),
        }
    )
    for name, label in {
        "fetch": Label(source={"web"}, visibility=ALL),
        "contacts": Label(source={"contacts"}, visibility={"user"}),
        "payroll": Label(source={"hr"}, visibility={"hr"}),
    }.items():
        runtime.add_tool(lambda query="": None, name=name, requires=OPEN, produces=label)
    runtime.add_tool(
        lambda to, body="", cc=(): None,
        name="send",
        requires=OPEN,
        params={
            "to": Label(source={"user", "contacts"}, visibility={"user"}),
            "cc": Label(source={"user", "contacts"}, visibility={"user"}),
            "body": Label(source={"user", "assistant"}, visibility={"user"}),
        },
        produces=USER,
    )
    return runtime
