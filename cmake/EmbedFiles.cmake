# Run with -P: writes OUTPUT, the definition of `embedded_file` in src/server/embedded.h. FILES lists NAME=PATH.
# In the file that is called openapi.json, @VERSION@ becomes VERSION.

set(entries "")
foreach(entry IN LISTS FILES)
  string(REGEX MATCH "^([^=]+)=(.+)$" ignored "${entry}")
  set(name ${CMAKE_MATCH_1})
  set(path ${CMAKE_MATCH_2})
  if(name STREQUAL "openapi.json")
    file(READ ${path} text)
    string(REPLACE "@VERSION@" ${VERSION} text "${text}")
    string(HEX "${text}" digits)
  else()
    file(READ ${path} digits HEX)
  endif()
  string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
  string(APPEND entries "  if (name == \"${name}\") return \"${escapes}\"sv;\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"server/embedded.h\"

using namespace std::string_view_literals;

std::optional<std::string_view> quire::embedded_file(std::string_view name) {
${entries}  return std::nullopt;
}
")
