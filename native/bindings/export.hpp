// Exports what `core/record.hpp` declares: structs as classes or NumPy dtypes, and enums.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <sstream>

#include "core/micro_op.hpp"

namespace drywarp {

namespace nb = nanobind;

template <class T>
concept ArrayRecord = T::kIsArrayRecord && std::is_trivially_copyable_v<T>;

// Splits a list of names at its commas. They live for ever, since nanobind points to them.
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

// Sets a field from Python. A value that does not fit raises ValueError.
template <class Field, class Value>
void assign(Field& field, Value&& value) {
    if constexpr (!std::is_base_of_v<nb::handle, std::decay_t<Value>>)
        field = std::move(value);
    else if (!nb::try_cast(value, field))
        throw nb::value_error("a field is out of range");
}

template <class T>
const T& validated(const T& record) {
    if (!is_valid(record)) throw nb::value_error("a field is out of range");
    return record;
}

// The type in which a constructor takes a field. Any integer gets as far as `assign`.
template <class Field>
using Argument =
    std::conditional_t<std::is_same_v<Field, u8> || std::is_same_v<Field, u16>, nb::int_, Field>;

// Exports a struct as a class that takes its fields by name or in order. The first `kRequired` have
// no defaults. `replace` gives a copy with some fields changed.
template <class T, std::size_t kRequired, bool kIsMutable>
nb::class_<T> export_class(nb::module_& m, const char* title) {
    using Fields = decltype(std::declval<T&>().fields());
    nb::class_<T> record(m, title);
    static const auto names = split_names(T::kFieldNames);
    const auto argument = [&]<std::size_t I>() {
        if constexpr (I < kRequired)
            return nb::arg(names[I]);
        else
            return nb::arg(names[I]) = std::get<I>(T{}.fields());
    };
    [&]<std::size_t... I>(std::index_sequence<I...>) {
        record.def(
            "__init__",
            [](T* self, Argument<std::decay_t<std::tuple_element_t<I, Fields>>>... values) {
                T made{};
                (assign(std::get<I>(made.fields()), values), ...);
                validated(made);
                new (self) T(std::move(made));
            },
            argument.template operator()<I>()...);
    }(std::make_index_sequence<std::tuple_size_v<Fields>>{});
    for_each_field<T>([&]<class Field>(const char* name, std::size_t offset, Field&) {
        const auto get = [offset](T& self) -> Field& { return *(Field*)((char*)&self + offset); };
        if constexpr (kIsMutable)
            record.def_prop_rw(name, get,
                               [get](T& self, const Field& value) { get(self) = value; });
        else
            record.def_prop_ro(name, get);
    });
    const auto replace = [](T copy, const nb::kwargs& changes) {
        for (const auto [key, value] : changes) {
            const char* name = nb::borrow<nb::str>(key).c_str();
            std::size_t next = 0;
            const auto set = [&, &value = value](auto& field) {
                return !std::strcmp(names[next++], name) && (assign(field, value), true);
            };
            if (!std::apply([&](auto&... field) { return (set(field) || ...); }, copy.fields()))
                throw nb::attribute_error(name);
        }
        return T(validated(copy));
    };
    return record.def("replace", replace, nb::sig("def replace(self, **changes: Any) -> Self"));
}

// Exports a mutable struct. Its last `kOptional` fields have the struct's own defaults.
template <class T, std::size_t kOptional = 0>
nb::class_<T> export_record(nb::module_& m, const char* title) {
    constexpr std::size_t kCount = std::tuple_size_v<decltype(std::declval<T&>().fields())>;
    return export_class<T, kCount - kOptional, true>(m, title);
}

// Exports a struct as an immutable value, which can be compared, hashed, printed and pickled.
template <class T, std::size_t kRequired = 0>
nb::class_<T> export_descriptor(nb::module_& m, const char* title) {
    static constexpr auto values = [](T& self) {
        return std::apply([](auto... field) { return nb::make_tuple(field...); }, self.fields());
    };
    return export_class<T, kRequired, false>(m, title)
        .def(
            "__eq__", [](T& a, T& b) { return a.fields() == b.fields(); }, nb::is_operator())
        .def("__hash__", [](T& self) { return nb::hash(values(self)); })
        .def("__repr__", [=](T& self) { return nb::str("{}{}").format(title, values(self)); })
        .def("__reduce__", [](T& self) { return nb::make_tuple(nb::type<T>(), values(self)); });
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

// Converts between a vector of records and a NumPy array, which must have exactly their dtype.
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
