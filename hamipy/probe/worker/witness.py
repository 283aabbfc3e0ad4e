"""A kernel whose result only a card can give, since test drivers run no code."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_uint32, c_void_p

from hamipy.probe.worker.driver import Driver

PTX = """
.version 7.0
.target sm_50
.address_size 64

.visible .global .align 4 .u32 answer;
.visible .entry square(.param .u32 number)
{
    .reg .b32 %value;
    ld.param.u32 %value, [number];
    mul.lo.u32 %value, %value, %value;
    st.global.u32 [answer], %value;
    ret;
}
"""
NUMBER = 40503


def computes(cu: Driver) -> bool:
    module = cu.get("cuModuleLoadData", PTX.encode())
    kernel = cu.get("cuModuleGetFunction", module, b"square")
    number, answer = c_uint32(NUMBER), c_uint32()
    parameters = (c_void_p * 1)(ctypes.addressof(number))
    cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters, None)
    cu.cuCtxSynchronize()
    cu.cuMemcpyDtoH_v2(byref(answer), cu.get("cuModuleGetGlobal_v2", None, module, b"answer"), 4)
    return answer.value == NUMBER**2
