# Fails if OBJECTS, compiled for ISA, share a symbol from outside that ISA's namespace.
#
# The linker keeps one copy of an inline function. If it kept a std::min that was compiled with
# AVX2, baseline code would crash on a CPU without it.

execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECTS}
  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9a-f]+ [A-Za-z] [^\n]+" symbols "${listing}")
string(LENGTH ${ISA} length)
list(FILTER symbols EXCLUDE REGEX "7transom${length}${ISA}")
if(symbols)
  list(JOIN symbols "\n" leaks)
  message(FATAL_ERROR "defined outside transom::${ISA}:\n${leaks}")
endif()
