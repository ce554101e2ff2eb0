from streamscore._aggregates.structs cimport BlockRange
from streamscore._groupby.state_array cimport StateArray

cdef BlockRange get_partition(StateArray states, Py_ssize_t aggregate_index, Py_ssize_t group_id, Py_ssize_t partition) noexcept nogil
