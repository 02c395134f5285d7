// Exports what `core/record.hpp` declares: structs as classes or NumPy dtypes, and enums.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <sstream>

#include "core/micro_op.hpp"

namespace drywarp {

namespace nb = nanobind;

template <class T>
concept ArrayRecord = T::kIsArrayRecord && std::is_trivially_copyable_v<T>;

// The names in a list with commas. They live for ever, since nanobind keeps pointers to them.
inline std::vector<const char*> split_names(const char* list) {
    static std::deque<std::string> kept;
    std::vector<const char*> names;
    std::istringstream stream(list);
    for (std::string name; std::getline(stream >> std::ws, name, ',');)
        names.push_back(kept.emplace_back(name).c_str());
    return names;
}

// Calls `visit` with each field's name, its offset, and a value of its type.
template <class T, class Visit>
void for_each_field(Visit visit) {
    T record{};
    const auto names = split_names(T::kFieldNames);
    const auto offset = [&](auto& field) { return std::size_t((char*)&field - (char*)&record); };
    std::size_t next = 0;
    std::apply([&](auto&... field) { (visit(names[next++], offset(field), field), ...); },
               record.fields());
}

template <class T>
nb::object make_dtype() {
    const nb::object dtype = nb::module_::import_("numpy").attr("dtype");
    if constexpr (std::is_enum_v<T>) {
        return make_dtype<std::underlying_type_t<T>>();
    } else if constexpr (std::is_arithmetic_v<T>) {
        const char kind = std::is_same_v<T, bool>       ? 'b'
                          : std::is_floating_point_v<T> ? 'f'
                          : std::is_signed_v<T>         ? 'i'
                                                        : 'u';
        return dtype(kind + std::to_string(sizeof(T)));
    } else if constexpr (ArrayRecord<T>) {
        nb::list names, formats, offsets;
        for_each_field<T>([&]<class Field>(const char* name, std::size_t offset, Field&) {
            names.append(name), formats.append(make_dtype<Field>()), offsets.append(offset);
        });
        nb::dict layout;
        layout["names"] = names, layout["formats"] = formats, layout["offsets"] = offsets;
        layout["itemsize"] = sizeof(T);
        return dtype(layout, nb::arg("align") = true);
    } else {  // a `std::array`
        return dtype(nb::make_tuple(make_dtype<typename T::value_type>(), std::tuple_size_v<T>));
    }
}

template <ArrayRecord T>
nb::handle dtype_of() {
    static const nb::handle dtype = make_dtype<T>().release();
    return dtype;
}

// Exports a struct as a class that takes its fields by name or in order. The last `kOptional` have
// the struct's own defaults. `replace` gives a copy with some fields changed.
template <class T, std::size_t kOptional = 0>
nb::class_<T> export_record(nb::module_& m, const char* title) {
    using Fields = decltype(std::declval<T&>().fields());
    constexpr std::size_t kCount = std::tuple_size_v<Fields>;
    nb::class_<T> record(m, title);
    const auto names = split_names(T::kFieldNames);
    const auto argument = [&]<std::size_t I>() {
        if constexpr (I + kOptional < kCount)
            return nb::arg(names[I]);
        else
            return nb::arg(names[I]) = std::get<I>(T{}.fields());
    };
    [&]<std::size_t... I>(std::index_sequence<I...>) {
        record.def(
            "__init__",
            [](T* self, std::remove_reference_t<std::tuple_element_t<I, Fields>>... values) {
                (new (self) T{})->fields() = std::forward_as_tuple(std::move(values)...);
            },
            argument.template operator()<I>()...);
    }(std::make_index_sequence<kCount>{});
    for_each_field<T>([&]<class Field>(const char* name, std::size_t offset, Field&) {
        record.def_prop_rw(
            name, [offset](T& self) -> Field& { return *(Field*)((char*)&self + offset); },
            [offset](T& self, const Field& value) { *(Field*)((char*)&self + offset) = value; });
    });
    return record.def(
        "replace",
        [](const T& self, const nb::kwargs& changes) {
            const nb::object copy = nb::cast(self, nb::rv_policy::copy);
            for (const auto& [name, value] : changes) nb::setattr(copy, name, value);
            return copy;
        },
        nb::sig("def replace(self, **changes: Any) -> Self"));
}

template <class Enum>
void export_enum(nb::module_& m, const char* title) {
    nb::enum_<Enum> exported(m, title, nb::is_arithmetic());
    u32 value = 0;
    for (const char* name : split_names(enumerators(Enum{}))) {
        std::string upper;
        for (const char* at = name + 1; *at; ++at) {  // after the `k`
            if (!upper.empty() && std::isupper(*at) &&
                (std::islower(at[-1]) || std::islower(at[1])))
                upper += '_';
            upper += char(std::toupper(*at));
        }
        exported.value(upper.c_str(), Enum(value++));
    }
}

void export_records(nb::module_& m);

}  // namespace drywarp

// Converts between a vector of records and a NumPy array, which must have just their dtype.
template <drywarp::ArrayRecord T>
struct nanobind::detail::type_caster<std::vector<T>> {
    NB_TYPE_CASTER(std::vector<T>, const_name("NDArray[Any]"))

    bool from_python(handle source, uint32_t, cleanup_list*) noexcept try {
        if (!source.attr("dtype").equal(drywarp::dtype_of<T>())) return false;
        const bytes data = cast<bytes>(source.attr("tobytes")());
        value.resize(data.size() / sizeof(T));
        std::copy_n(data.c_str(), data.size(), reinterpret_cast<char*>(value.data()));
        return true;
    } catch (const std::exception&) {
        return false;
    }

    static handle from_cpp(const std::vector<T>& records, rv_policy, cleanup_list*) noexcept try {
        const bytearray data(records.data(), records.size() * sizeof(T));
        return module_::import_("numpy").attr("frombuffer")(data, drywarp::dtype_of<T>()).release();
    } catch (python_error& error) {
        error.restore();
        return {};
    }
};
