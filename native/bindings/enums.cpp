// The enums that cross between Python and the core, and the core's failures as Python exceptions.
#include "base/image.hpp"
#include "bindings/common.hpp"
#include "codecs/wrapping.hpp"

namespace tonearm {
namespace {

void raise_in_python(const char *class_name, const Failure &failure) {
  const nb::object raised = nb::module_::import_("tonearm._errors").attr(class_name);
  // A message may quote a feature's key, which need not be UTF-8.
  const nb::object problem = nb::bytes(failure.what()).attr("decode")("utf-8", "surrogateescape");
  PyErr_SetObject(raised.ptr(), raised(failure.kind, problem).ptr());
}

void translate_failure(const std::exception_ptr &thrown, void *) {
  try {
    std::rethrow_exception(thrown);
  } catch (const BadRecord &failure) {
    raise_in_python("BadRecord", failure);
  } catch (const UnsupportedRecord &failure) {
    raise_in_python("UnsupportedRecord", failure);
  }
}

} // namespace

void bind_enums(nb::module_ &module) {
  nb::enum_<FailureKind>(module, "FailureKind")
      .value("FRAMING", FailureKind::framing)
      .value("CHECKSUM", FailureKind::checksum)
      .value("SHARD_CHANGED", FailureKind::shard_changed)
      .value("FILE_ACCESS", FailureKind::file_access)
      .value("NOT_AN_EXAMPLE", FailureKind::not_an_example)
      .value("IMAGE", FailureKind::image)
      .value("SCHEMA", FailureKind::schema)
      .value("BANDS", FailureKind::bands)
      .value("LABEL", FailureKind::label)
      .value("ANNOTATION", FailureKind::annotation)
      .value("OVER_LIMIT", FailureKind::over_limit)
      .value("OUT_OF_MEMORY", FailureKind::out_of_memory)
      .value("MISFIT", FailureKind::misfit);
  nb::register_exception_translator(translate_failure);

  // These members have the names that users write, so that Python can look them up.
  nb::enum_<Depth>(module, "Depth")
      .value("uint8", Depth::uint8)
      .value("float32", Depth::float32)
      .value("float16", Depth::float16)
      .value("bfloat16", Depth::bfloat16);
  nb::enum_<Number>(module, "Number")
      .value("uint8", Number::uint8)
      .value("int8", Number::int8)
      .value("uint16", Number::uint16)
      .value("int16", Number::int16)
      .value("uint32", Number::uint32)
      .value("int32", Number::int32)
      .value("int64", Number::int64)
      .value("float32", Number::float32)
      .value("float64", Number::float64)
      .value("float16", Number::float16);
  nb::enum_<PixelOrder>(module, "PixelOrder")
      .value("HWC", PixelOrder::hwc)
      .value("CHW", PixelOrder::chw)
      .value("HWC_BGR", PixelOrder::hwc_bgr);
  nb::enum_<Wrapping>(module, "Wrapping")
      .value("none", Wrapping::none)
      .value("base64", Wrapping::base64)
      .value("tensor", Wrapping::tensor);
}

} // namespace tonearm
