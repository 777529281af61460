// Finds blocks through the page tables of spec/page_tables.h.

CONSTANT_ARRAY(Words, int, 4);

layout(buffer_reference, scalar, buffer_reference_align = 8) restrict readonly buffer Pool {
  Words words;
  uint64_t blocks_per_buffer;
  uint64_t block_bytes;
  Address buffers[];
};

Address block_of(Pool pool, int list, int index) {
  uint id = uint(pool.words.at[list + index]);
  uint per_buffer = uint(pool.blocks_per_buffer);
  return pool.buffers[id / per_buffer] + uint64_t(id % per_buffer) * pool.block_bytes;
}
