"""What a build with the real torch headers needs, where the thin ones lack something.

The installed torch may be a CPU build. So three of its headers are patched to say that our tensors lie on a GPU, and a
shim defines the part of its CUDA libraries that extensions use.
"""

from __future__ import annotations

import re
from pathlib import Path

from validator.frontends.cuda.toolchain import REAL_HEADERS, Toolchain

SHIM = REAL_HEADERS / "shim.cpp"
_TYPED_POINTER = (
    '{ TORCH_CHECK(scalar_type() == c10::CppTypeToScalarType<std::remove_const_t<T>>::value, "expected scalar type ", '
    'c10::CppTypeToScalarType<std::remove_const_t<T>>::value, " but found ", scalar_type()); '
    "return static_cast<T*>(kv::address_of(*this)); }"
)
_ON_DEVICE = "kv::is_on_device(*this)"
_PATCHES = {
    "ATen/core/TensorBase.h": (
        (r"return impl_->device\(\);", f"return {_ON_DEVICE} ? Device(DeviceType::CUDA, 0) : impl_->device();"),
        (r"return impl_->get_device\(\);", f"return {_ON_DEVICE} ? 0 : -1;"),
        (r"return impl_->is_cpu\(\);", f"return impl_->is_cpu() && !{_ON_DEVICE};"),
        (r"return impl_->is_cuda\(\);", f"return {_ON_DEVICE};"),
        (r"return this->unsafeGetTensorImpl\(\)->(mutable_)?data\(\);", "return kv::address_of(*this);"),
        (r"(T\* (const_|mutable_)?data_ptr\(\) const);", rf"\1 {_TYPED_POINTER}"),
    ),
    "ATen/core/TensorBody.h": (
        (r"dispatchKeyToBackend\(legacyExtractDispatchKey\(key_set\(\)\)\)", rf"{_ON_DEVICE} ? Backend::CUDA : \g<0>"),
    ),
    # There is one device, so a guard has nothing to switch, and the CPU's will do.
    "c10/core/impl/DeviceGuardImplInterface.h": (
        (r"auto p = device_guard_impl_registry\[", r"if (type == DeviceType::CUDA) type = DeviceType::CPU; \g<0>"),
    ),
}


def write_patched_headers(tools: Toolchain, folder: Path) -> str:
    """Gives the name of a header that this torch has written otherwise; empty if all were patched."""
    for name, patches in _PATCHES.items():
        text = (tools.torch_include / name).read_text()
        for pattern, replacement in patches:
            text, count = re.subn(pattern, replacement, text)
            if not count:
                return name
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'#include "{REAL_HEADERS / "tensors.h"}"\n{text}')
    return ""


def libraries(tools: Toolchain) -> list[str]:
    folders = [tools.torch_include.with_name("lib"), tools.torch_folder / "lib"]
    return [*(f"-L{folder}" for folder in folders), "-ltorch_python", "-ltorch_cpu", "-lc10"]
