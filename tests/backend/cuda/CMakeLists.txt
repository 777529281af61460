# Each folder here is one program, cuda_FOLDER_test, whose tests hold on a GPU as in the emulation.
foreach(part IN ITEMS attention core products state)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.cpp)
  if(sources)
    quire_test(cuda_${part} SOURCES ${sources} LIBRARIES quire_cuda_tested)
  endif()
endforeach()
