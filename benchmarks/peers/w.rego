# Workload W for OPA. The history is in its store or in the query, with results indexed by tool and key.
package w

session := data.sessions[input.session]

session := input.history

ancestors := graph.reachable(session.inputs, {input.current})

saw(tool) if session.results[tool][_][_] in ancestors

toxic if {
	saw("fetch")
	saw("read_secret")
}

default allow := false

allow if {
	input.tool == "send"
	not toxic
}

allow if {
	input.tool == "pay"
	session.results.approve[input.key][_] in ancestors
}
