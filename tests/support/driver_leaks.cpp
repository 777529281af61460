// Linked only under AddressSanitizer, so that its leak check can tell a Vulkan driver's memory from Quire's.

/// The loader closes a driver with its last instance. Whatever the driver's globals held would then look lost, and
/// would belong to no library that the list below could name.
extern "C" [[gnu::visibility("default")]] int dlclose(void* /*library*/) {
  return 0;
}

/// The driver and the validation layer leak on their own; the layer reports any object that Quire fails to destroy.
/// The instance of a lost device is left behind on purpose.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp\n"
         "leak:libVkLayer_khronos_validation\n"
         "leak:make_unique<quire::vulkan::Instance\n";
}

extern "C" [[gnu::visibility("default")]] const char* __lsan_default_options() {
  return "print_suppressions=0";
}
