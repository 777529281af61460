# The real program, but for one thing: the linker sends its calls of Engine::submit through scripted_quire.cpp.
set(submit _ZN5quire6Engine6submitESt6vectorINS_13EngineRequestESaIS2_EERKSt8functionIFvvEE)
add_executable(scripted_quire scripted_quire.cpp)
target_link_libraries(scripted_quire PRIVATE quire_cli)
target_compile_definitions(scripted_quire PRIVATE QUIRE_SUBMIT="${submit}")
target_compile_options(scripted_quire PRIVATE -O0)
target_link_options(scripted_quire PRIVATE LINKER:--wrap=${submit})

# The program with the real CUDA backend, of the objects whose PTX is checked. They come ahead of quire_backend's.
if(TARGET quire_cuda_sm_90 AND NOT QUIRE_CUDA)
  add_executable(quire_sm_90 EXCLUDE_FROM_ALL $<TARGET_OBJECTS:quire_cuda_host>)
  target_link_libraries(quire_sm_90 PRIVATE quire_cli quire_cuda_sm_90)
endif()
