// Times checks inside the compiled policy's own process, with the history already loaded.
// Reads "TOOL KEY" lines, and answers each with "ALLOWED SECONDS".
#include <chrono>
#include <iostream>

#include "souffle/SouffleInterface.h"

int main(int, char** argv) {
    auto* program = souffle::ProgramFactory::newInstance("w");
    program->loadAll(argv[1]);
    auto* action = program->getRelation("Action");
    auto* allowed = program->getRelation("Allowed");
    for (std::string tool, key; std::cin >> tool >> key;) {
        auto start = std::chrono::steady_clock::now();
        program->purgeInternalRelations();
        allowed->purge();
        action->purge();
        souffle::tuple call(action);
        call << tool << key;
        action->insert(call);
        program->runAll("", "", false, false);
        bool verdict = allowed->size() > 0;
        std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        std::cout << verdict << ' ' << took.count() << '\n';
    }
}
