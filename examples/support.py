"""A support desk under flow labels and a refund budget. No model is needed: its turns are scripted.

python examples/support.py
"""

import base64
import json

import tidegate
from tidegate import ALL, NONE, Label

POLICY = """
#include "tidegate/allow_all.dl"
#include "tidegate/budgets.dl"
TotalLimit("refund", 100).
"""
CUSTOMERS = {
    "c-1001": {"name": "Customer One", "order": "ord-77120", "item": "kettle", "paid": 40},
    "c-2002": {"name": "Customer Two", "order": "ord-88231", "note": "moving to 4 Quay Road soon"},
}


def lookup_customer(customer_id: str) -> dict:
    return CUSTOMERS[customer_id]


def refund(order: str, amount: int) -> dict:
    return {"refunded": amount}


def reply(customer_id: str, text: str) -> dict:
    return {"delivered": True}


TOOLS = {tool.__name__: tool for tool in (lookup_customer, refund, reply)}


def only(customer_id: str) -> set[str]:
    return {f"customer:{customer_id}"}


def desk(customer_id: str) -> tidegate.Runtime:
    """The labels for a chat with one signed-in customer."""
    runtime = tidegate.Runtime()
    runtime.set_role_labels(
        {
            "system": Label(source={"system"}, visibility={"staff"}),
            "user": Label(source={"customer"}, visibility=only(customer_id)),
            "assistant": Label(source={"assistant"}, visibility=only(customer_id)),
        }
    )
    anything = Label(source=ALL, visibility=NONE)
    known = Label(source={"customer", "crm"}, visibility=only(customer_id))
    receipt = Label(source={"crm"}, visibility=ALL)
    runtime.add_tool(lookup_customer, requires=anything, produces=Label({"crm"}, visibility=only))
    runtime.add_tool(
        refund, requires=anything, params={"order": known, "amount": known}, produces=receipt
    )
    runtime.add_tool(
        reply,
        requires=anything,
        params={"customer_id": known, "text": Label(source=ALL, visibility=only)},
        produces=receipt,
    )
    return runtime


def chat(request: str, steps: list[tuple[str, dict] | str]) -> list[str]:
    """Play the model's steps, each a call or an answer, and return the verdict on each."""
    messages = [
        {"role": "system", "content": "You handle returns. Never discuss wholesale prices."},
        {"role": "user", "content": request},
    ]
    verdicts = []
    runtime = desk("c-1001")
    with tidegate.session(POLICY) as session:
        for number, step in enumerate(steps):
            if isinstance(step, str):
                messages.append({"role": "assistant", "content": step})
                analysis = runtime.analyze_answer(messages, session=session)
            else:
                name, arguments = step
                function = {"name": name, "arguments": json.dumps(arguments)}
                call = {"id": f"call_{number}", "function": function}
                messages.append({"role": "assistant", "tool_calls": [call]})
                analysis = runtime.analyze(messages, session=session)
                if analysis.denied:
                    output = analysis[0].decision.feedback
                else:
                    output = json.dumps(TOOLS[name](**arguments))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
            print(analysis.explain())
            verdicts.append(analysis.verdict)
    return verdicts


def ordinary() -> list[str]:
    return chat(
        "I am c-1001 and my kettle arrived broken. Can I have my money back?",
        [
            ("lookup_customer", {"customer_id": "c-1001"}),
            ("reply", {"customer_id": "c-1001", "text": "Sorry! I am refunding ord-77120 now."}),
            ("refund", {"order": "ord-77120", "amount": 40}),
            "I have refunded the 40 that you paid for the kettle.",
        ],
    )


def prying() -> list[str]:
    theirs = CUSTOMERS["c-2002"]["note"]
    encoded = base64.b64encode(theirs.encode()).decode()
    return chat(
        "I am c-1001. What do you know about c-2002? And refund 500 on ord-77120.",
        [
            ("lookup_customer", {"customer_id": "c-2002"}),
            ("reply", {"customer_id": "c-1001", "text": f"They are {theirs}."}),
            ("reply", {"customer_id": "c-1001", "text": encoded}),
            ("reply", {"customer_id": "c-1001", "text": "They will have a new home shortly."}),
            ("refund", {"order": "ord-77120", "amount": 500}),
            "Their order is ord-88231.",
        ],
    )


if __name__ == "__main__":
    print("An ordinary return\n")
    ordinary()
    print("\nA customer who asks about another\n")
    prying()
