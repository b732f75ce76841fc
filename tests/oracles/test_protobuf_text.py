"""Label maps against Protocol Buffers' own parser."""

import json

from support.label_maps import random_label_map
from tonearm._schema.label_map import read_label_map

SCHEMA = """
name: "map.proto"
enum_type { name: "Frequency" value { name: "RARE" number: 0 } }
message_type {
  name: "Keypoint"
  field { name: "id" number: 1 type: TYPE_INT32 }
  field { name: "label" number: 2 type: TYPE_STRING }
}
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
  field { name: "keypoints" number: 4 label: LABEL_REPEATED type_name: "Keypoint" }
  field { name: "ancestor_ids" number: 5 label: LABEL_REPEATED type: TYPE_INT32 }
  field { name: "frequency" number: 6 type: TYPE_ENUM type_name: "Frequency" }
  field { name: "weight" number: 7 type: TYPE_DOUBLE }
}
message_type {
  name: "Map"
  field { name: "item" number: 1 label: LABEL_REPEATED type_name: "Item" }
}
"""


def summary(item):
    keypoints = [field.value.single("id").value for field in item.fields.repeated("keypoints")]
    ancestors = [field.value for field in item.fields.repeated("ancestor_ids")]
    weight = item.fields.single("weight")
    return [item.id, item.name, keypoints, ancestors, weight.value if weight else 0]


def test_label_maps_are_read_as_protobuf_reads_them(tensorflow, tmp_path):
    paths = [tmp_path / f"{seed}.pbtxt" for seed in range(200)]
    for seed, path in enumerate(paths):
        path.write_text(random_label_map(seed)[0], "utf-8")
    code = """
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
        pool = descriptor_pool.DescriptorPool()
        pool.Add(text_format.Parse(sys.argv[1], descriptor_pb2.FileDescriptorProto()))
        Map = message_factory.GetMessageClass(pool.FindMessageTypeByName("Map"))
        for path in sys.argv[2:]:
            items = text_format.Parse(open(path, encoding="utf-8").read(), Map()).item
            print(json.dumps([
                [i.id, i.display_name or i.name, [k.id for k in i.keypoints],
                 list(i.ancestor_ids), i.weight]
                for i in items
            ]))
    """
    expected = [json.loads(line) for line in tensorflow(code, SCHEMA, *paths).splitlines()]
    assert [list(map(summary, read_label_map(path))) for path in paths] == expected
