from streamscore._aggregates.structs cimport StateLayout

cdef class StateSchema:
    cdef StateLayout layout
    cdef readonly dict metrics
    cdef readonly tuple terms, fields
    cdef readonly object settings
