// Attention is cut into tasks: a few consecutive rows of one sequence, against one segment of keys. The host sends a
// trail for each row, and no list of tasks, which would grow with the context.

struct Trail {
  int first_task;     // In the row's wave. The row has a task for each segment, one after another.
  int first_partial;  // Counted in rows.
  int rows;           // Those that share its tasks, whose partials lie side by side.
  int segments;
};
CONSTANT_ARRAY(Trails, Trail, 4);
