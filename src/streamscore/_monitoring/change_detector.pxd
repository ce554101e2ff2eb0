cdef struct Block:  # consecutive rows
    double first_row, first_time, weight, loss_sum

cdef struct Moments:  # of the cube roots of the mean losses of some blocks
    double count, mean, spread, step_squares, last, lowest, highest, weight, loss_sum

cdef struct Cusum:
    double score
    Block rows  # since `score` was last 0

cdef struct Scale:  # the state for one block length
    double has_half
    Block half  # the first half of the next block of the next scale
    Moments history, reference
    double earlier_step_squares  # those of `history` when it had half as many blocks
    Cusum sides[2]  # for a fall and for a rise

cdef class CusumDetector:
    cdef Block block
    cdef readonly long long row_count
    cdef long long segment_start, period, last_sign
    cdef long long turns[3]
    cdef object scale_array
    cdef object add_loss(self, double loss, double weight, double time)
    cdef object add_block(self)
    cdef object finish_segment(self, Scale* scale, int side)
