# mypy: disable-error-code="attr-defined, call-arg, has-type, misc, no-any-return, union-attr, untyped-decorator"
"""Calls NumPy's vectorized logarithm and power loops directly, without the GIL."""

import cython
import numpy as np
from cython import Py_ssize_t, double, p_char, p_double
from cython.cimports import numpy as cnp
from cython.cimports.streamscore._aggregates.structs import UfuncLoop, UfuncLoopFunction


@cython.cfunc
def get_ufunc_loop(ufunc: object, types: str) -> UfuncLoop:
    loop_index: Py_ssize_t = ufunc.types.index(types)
    c_ufunc: cnp.ufunc = cython.cast(cnp.ufunc, ufunc)
    loop = cython.declare(UfuncLoop)
    loop.function = cython.cast(UfuncLoopFunction, cython.cast(cython.p_void, c_ufunc.functions[loop_index]))
    loop.data = cython.NULL
    if c_ufunc.data:
        loop.data = c_ufunc.data[loop_index]
    return loop


LOG1P = cython.declare(UfuncLoop, get_ufunc_loop(np.log1p, "d->d"))
EXPM1 = cython.declare(UfuncLoop, get_ufunc_loop(np.expm1, "d->d"))
LOG = cython.declare(UfuncLoop, get_ufunc_loop(np.log, "d->d"))
POWER = cython.declare(UfuncLoop, get_ufunc_loop(np.power, "dd->d"))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def run_loop(loop: UfuncLoop, x: p_double, scalar: p_double, out: p_double, count: Py_ssize_t) -> cython.void:
    """Apply `loop` to `x`. `scalar` is the broadcast second operand, or NULL for a unary ufunc."""
    arguments, strides = cython.declare(p_char[3]), cython.declare(Py_ssize_t[3])
    arguments[0], strides[0] = cython.cast(p_char, x), 8
    arguments[1], strides[1] = cython.cast(p_char, scalar if scalar else out), 0 if scalar else 8
    arguments[2], strides[2] = cython.cast(p_char, out), 8
    loop.function(arguments, cython.address(count), strides, loop.data)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def apply_log1p(x: p_double, count: Py_ssize_t) -> cython.void:
    run_loop(LOG1P, x, cython.NULL, x, count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def apply_expm1(x: p_double, count: Py_ssize_t) -> cython.void:
    run_loop(EXPM1, x, cython.NULL, x, count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def apply_log(x: p_double, count: Py_ssize_t) -> cython.void:
    run_loop(LOG, x, cython.NULL, x, count)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def apply_power(x: p_double, exponent: double, out: p_double, count: Py_ssize_t) -> cython.void:
    run_loop(POWER, x, cython.address(exponent), out, count)
