PYTHON ?= python3
BIN := .venv/bin
CURRENT ?= .venv/nats-current
EXTRAS := dev,langchain,openai-agents,pydantic-ai,adk,mcp
# Debian installs nats-server in /usr/sbin, which an ordinary user's PATH leaves out.
export PATH := $(PATH):/usr/sbin
# The tests start many processes, and each would compile every import again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-current lint bench chaos soak schemas constraints nats-server

demo: .venv/base nats-server
	$(BIN)/tidegate demo

# More processes than two cores have, since many of the tests wait on a server.
test: .venv/dev nats-server
	$(BIN)/pytest -n 4 --dist loadfile

# The tests that use a server, on one that is new enough to sync and to run as a cluster.
test-current: .venv/dev $(CURRENT)/nats-server
	PATH="$(abspath $(CURRENT)):$$PATH" $(BIN)/pytest -n 4 --dist loadfile -m service

$(CURRENT)/nats-server:
	sh scripts/fetch-current-nats-server $(CURRENT)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev nats-server
	$(BIN)/python -m benchmarks

chaos: .venv/dev nats-server
	CHAOS_SECONDS=300 CHAOS_SEED=$${CHAOS_SEED:-$$$$} $(BIN)/pytest -s --timeout 0 tests/worker/test_chaos.py

soak: .venv/dev nats-server
	$(BIN)/python -m benchmarks.soak

schemas: .venv/dev
	$(BIN)/python -m schemas.generate

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --all-extras --no-header --no-annotate \
		--python-version 3.11 -o constraints.txt pyproject.toml

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Tidegate needs Python 3.11 or later: make PYTHON=/path/to/python3.11" >&2; exit 2; }
	@$(PYTHON) -m venv .venv || \
		{ echo "Install Python's venv module (Debian, Ubuntu: apt-get install python3-venv)" >&2; exit 2; }
	$(BIN)/pip install --quiet uv

.venv/base: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e .
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt -e '.[$(EXTRAS)]'
	@touch $@ .venv/base

nats-server:
	@command -v nats-server >/dev/null || sh scripts/install-nats-server
