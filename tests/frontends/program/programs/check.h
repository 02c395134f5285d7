// CASE(name) { ... } defines a case, which the program's first argument picks.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), exit(9)
#define GIVES(call, status)                                                               \
    if (int got = (call); got != int(status))                                             \
    fprintf(stderr, "line %d: %s gave %d, not %s\n", __LINE__, #call, got, #status), exit(9)
#define OK(call) GIVES(call, 0)

static std::map<std::string, void (*)(char**)> cases;
#define CASE(name)                                                   \
    static void case_##name(char** arguments);                       \
    static auto listed_##name = cases[#name] = case_##name;          \
    static void case_##name([[maybe_unused]] char** arguments)

int main(int, char** argv) {
    cases.at(argv[1])(argv + 2);
    puts("passed");
}
