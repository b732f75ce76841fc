"""CSV files of boxes, as people and tools save them."""

import pytest

import tonearm
from support.annotated import csv_of, records_by_file, scenes_of, write, write_images
from support.packing import names_by_file

CORNERS = "filename,class,xmin,ymin,xmax,ymax\n"


def pack(src, out, text, **options):
    labels = write(src.parent / "boxes.csv", text)
    return tonearm.pack(write_images(src, ["a.jpg"]), out, labels=labels, **options)


@pytest.mark.parametrize(
    "text",
    [
        CORNERS + "a.jpg,cat,8,4,40,20",
        "Boxes, March\r\n\r\n" + CORNERS + "\r\n a.jpg , cat ,8.0,4,4e1,20,,\r\n",
        "\ufeffFile Name;Label;X Min;Y Min;X Max;Y Max\na.jpg;cat;8,0;4;40;20",
        "y_min\tx_min\ty_max\tx_max\timage\tcategory\n4\t8\t20\t40\ta\tcat",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.125,0.625,0.1,0.5",
        ",path,x1,y1,x2,y2,name\n0,data/a.jpg,8,4,40,20,cat",
        "img,x0,y0,x1,y1,class_id,class_name\na.jpg,8,4,40,20,5,cat",
        "file,left,top,right,bottom,label\na.jpg,8,4,40,20,cat",
        "file,left,top,width,height,label\na.jpg,8,4,32,16,cat",
        "file,width,height,x,y,w,h,label\na.jpg,64,40,8,4,32,16,cat",
        "file,x_center,y_center,width,height,label\na.jpg,0.375,0.3,0.5,0.4,cat",
        "file,cx,cy,w,h,label\na.jpg,24,12,32,16,cat",
        "a.jpg,8,4,40,20,cat\n",
        "\r\n/old/place/a.jpg;8;4;40;20;cat\r\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,8,4,32,16,a.jpg,64,40",
        "file,width,height,box_x,box_y,box_width,box_height,class\na.jpg,64,40,8,4,32,16,cat",
        '[{"file": "a.jpg", "label": "cat", "xmin": 8, "ymin": 4, "xmax": 40, "ymax": 20}]',
    ],
)
def test_every_spelling_gives_the_same_box(src, out, text):
    pack(src, out, text)
    assert scenes_of(out) == {"a.jpg": [("cat", 8, 4, 40, 20)]}


@pytest.mark.parametrize(("written", "labels"), [((7, 2), [7, 2]), ((2, 0), [3, 1])])
def test_numbered_classes_move_up_only_if_they_start_at_zero(src, out, written, labels):
    pack(src, out, CORNERS + "".join(f"a.jpg,{n},8,4,40,20\n" for n in written))
    record = records_by_file(out)["a.jpg"]
    assert record["image/object/class/label"].tolist() == labels
    assert record["image/object/class/text"] == [b"%d" % n for n in written]


def test_a_split_and_flags_but_no_class(src, out):
    pack(src, out, "file,xmin,ymin,xmax,ymax,split,IsTruncated\na.jpg,8,4,40,20,val,True")
    assert scenes_of(out, "validation") == {"a.jpg": [("object", 8, 4, 40, 20)]}
    assert records_by_file(out)["a.jpg"]["image/object/truncated"].tolist() == [1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CORNERS + "a.jpg,cat,8,4,40", "line 2: its ymax is missing"),
        (CORNERS + "a.jpg,cat,8,4,n/a,20", "line 2: its xmax is 'n/a'"),
        (CORNERS + 'a.jpg,cat,8,4,"1,024",20', "line 2: .*decimals or thousands"),
        (CORNERS + "a.jpg,cat,8,4,5,40,20", "line 2: it has 7 cells"),
        (CORNERS + "a.jpg,cat", "line 2: it has a class, but no box"),
        (CORNERS + "a.jpg,,8,4,40,20", "line 2: it has a box, but no class"),
        (CORNERS + "a.jpg,cat,8,4,40,20\n,cat,8,4,40,20", "line 3: .*names no image"),
        (csv_of().replace("64,40,cat", "32,20,cat"), "line 3: the image has another size"),
        ("file,x,y,w,h,label\na.jpg,0.3,0.3,0.2,0.2,cat", "centre or its corner"),
        ("file,xmin,ymin,xmax,ymax,animal\na.jpg,8,4,40,20,cat", "class could be in: animal"),
    ],
)
def test_what_is_unclear_is_refused(src, out, text, cause):
    with pytest.raises(tonearm.TonearmError, match=rf"boxes\.csv.*{cause}"):
        pack(src, out, text)


def test_choosing_a_label_column_labels_the_whole_image(src, out):
    pack(src, out, CORNERS + "a.jpg,cat,8,4,40,20", label_column="class")
    assert names_by_file(out) == {"a.jpg": "cat"}


def test_classes_that_are_nearly_the_same_may_be_one_or_two(src, out):
    with pytest.raises(tonearm.SchemaError, match="'CAT' and 'cat' may be one class or two"):
        pack(src, out, CORNERS + "a.jpg,cat,8,4,40,20\na.jpg,CAT,8,4,40,20")
