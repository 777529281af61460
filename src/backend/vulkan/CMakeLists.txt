# Only Vulkan's headers are needed: the loader is opened at run time.
find_path(QUIRE_VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)
find_program(QUIRE_GLSLC glslc REQUIRED)

file(GLOB shaders CONFIGURE_DEPENDS shaders/*.comp)
file(GLOB shader_headers CONFIGURE_DEPENDS shaders/*.glsl)
# Without -O, which drops the marks that `precise` makes from the loops that it unrolls. The driver optimises.
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  set(words ${CMAKE_CURRENT_BINARY_DIR}/${name}.inc)
  add_custom_command(OUTPUT ${words} DEPENDS ${shader} ${shader_headers} VERBATIM
    COMMAND ${QUIRE_GLSLC} --target-env=vulkan1.2 $<IF:$<BOOL:${QUIRE_WERROR}>,-Werror,-w> -mfmt=c ${shader} -o ${words})
  list(APPEND shader_words ${words})
  string(APPEND shader_entries "{\"${name}\",\n#include \"${name}.inc\"\n},\n")
endforeach()
configure_file(shaders.cpp.in shaders.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/shaders.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON OBJECT_DEPENDS "${shader_words}")

add_library(quire_vulkan OBJECT
  attention_commands.cpp bandwidth.cpp commands.cpp device.cpp instance.cpp memory.cpp paged_layer.cpp paged_pool.cpp
  pipelines.cpp product_commands.cpp recording.cpp row_commands.cpp sampler.cpp shader_code.cpp staging.cpp
  state_commands.cpp submission.cpp tables.cpp vulkan_backend.cpp weights.cpp workspace.cpp workspace_plan.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/shaders.cpp)
target_include_directories(quire_vulkan SYSTEM PRIVATE ${QUIRE_VULKAN_HEADERS})
target_compile_definitions(quire_vulkan PRIVATE VK_NO_PROTOTYPES)
target_link_libraries(quire_vulkan PRIVATE quire_spec)
