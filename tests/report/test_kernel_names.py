import pytest

from drywarp.report.kernel_names import base_name, short_names

REDUCE = (
    "cub::CUB_300200_SM_900::detail::reduce::DeviceReduceKernel<cub::detail::policy_hub<float, "
    "unsigned int, cuda::std::plus<void> >::Policy1000, thrust::device_ptr<float>, (int)256, {}>"
)


@pytest.mark.parametrize(
    ("width", "short"),
    [
        (
            105,
            "DeviceReduceKernel<policy_hub<float, unsigned int, plus<void>>::Policy1000, "
            "device_ptr<float>, 256, 4>",
        ),
        (80, "DeviceReduceKernel<policy_hub<...>::Policy1000, device_ptr<...>, 256, 4>"),
        (50, "DeviceReduceKernel<policy_hub::Policy1000, ...>"),
        (25, "DeviceReduceKernel<...>"),
        (18, "DeviceReduceKernel"),
        (12, "Dev...Kernel"),
    ],
)
def test_a_name_loses_its_least_telling_parts_first(width, short):
    name = REDUCE.format("4ul")
    assert short_names([name], width) == {name: short}


def test_a_short_name_stays_whole():
    assert short_names(["ns::scan<4u>"], 20) == {"ns::scan<4u>": "ns::scan<4u>"}


def test_a_generic_kernel_keeps_its_function_object():
    copy = "at::elementwise_kernel<8, at::copy_cuda(at::Iterator&)::{lambda(float)#1}, false>"
    fill = "at::elementwise_kernel<4, at::FillFunctor<float>, std::array<char*, 1ul>, false>"
    assert short_names([copy, fill], 22) == {
        copy: "elementw...<copy_cuda>",
        fill: "elemen...<FillFunctor>",
    }


def test_lookalikes_show_where_they_differ():
    names = short_names([REDUCE.format("true"), REDUCE.format("false")], 32)
    assert list(names.values()) == [f"DeviceReduceKernel<...{it}...>" for it in ("true", "false")]
    assert base_name(REDUCE) == "DeviceReduceKernel"
