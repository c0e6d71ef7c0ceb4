//! Tables as people save them: each gives its clean twin's array, or a message with the cause.

use proptest::prelude::*;
use proptest::sample::select;

use crate::array::tests::{as_dtype, read, refused, seeded};
use crate::array::{Options, Scalar};
use crate::dtype::DType;

#[track_caller]
fn check(name: &str, file: impl AsRef<[u8]>, shape: &[u64], want: &[f64]) {
    let text = String::from_utf8_lossy(file.as_ref());
    let (layout, values) = read(name, file.as_ref(), &Options::default()).expect(&text);
    let values: Vec<_> = values.iter().map(|value| value.parts().0).collect();
    assert_eq!((layout.dtype, &layout.shape[..], &values[..]), (DType::F64, shape, want), "{text}");
}

#[test]
fn every_spelling_gives_the_same_array() {
    for text in [
        "1,-2.5,3000\n4,5,0.25",
        "\u{feff}1,-2.5,3000\r\n4,5,0.25\r\n",
        "1,-2.5,3000\r4,5,0.25\r",
        "x,y,z\n1,-2.5,3000\n4,5,0.25\n",
        "Run 7, 2024,,\n,,\nx,y,z\n(m),(m),(s)\n1,-2.5,3000\n,,\n\n4,5,0.25\n,,\n",
        "Device,XR\nSamples,2\n[Data]\n1,-2.5,3000\n4,5,0.25\n",
        "```csv\n1,-2.5,3000\n4,5,0.25\n```\n",
        "Results of 3 May\n1,-2.5,3000\n4,5,0.25\n",
        "Date,2024,5\n\"x, left\",\"y\n(m)\",z\n1,-2.5,3000\n4,5,0.25\n",
        "# a \"comment, 1\n1, -2.5, 3000 # too\n  % MATLAB\n// C\n4 ,5 ,.25\n",
        "\"1\",\"-2.5\",\"3,000\"\n\"\",\"\",\"\"\n\"4\",\"5\",\"0.25\"\n",
        "\"1\",\"-2,5\",\"3000\"\n\"4\",\"5\",\"0,25\"\n",
        ",x,y,z,\n,1,-2.5,3000,\n,4,5,0.25,\n",
        "x;y;z\r\n1;-2,5;3000\r\n4;5;0,25\r\n",
        "1;−2,5;3.000\n4;5,000;0,25\n",
        "1;-2,5;3\u{a0}000\n4;5;2,5E-01\n",
        "1;-2.5;3'000\n4;5;0.25\n",
        "sep=|\n1|-2.5|3000\n4|5|0.25\n",
        "1\t-2,5\t3000\n4\t5\t0,25\n",
        "  x     y      z\n --- ----- ------\n  1  -2.5  3.0D+03\n +4 \t5.0    25e-2\n",
    ] {
        for name in ["t.csv", "T.TXT"] {
            check(name, text, &[2, 3], &[1.0, -2.5, 3000.0, 4.0, 5.0, 0.25]);
        }
    }
}

#[test]
fn windows_encodings_are_read() {
    let utf_16 = "\u{feff}µ\tx\r\n1\t2\r\n3\t4\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    check("t.txt", utf_16.collect::<Vec<_>>(), &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    check("t.csv", b"\xb5m;\xb0C\r\n1;2\r\n3;4\r\n", &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn one_row_or_one_column_has_one_axis() {
    check("t.csv", "1,2.5,3\n", &[3], &[1.0, 2.5, 3.0]);
    check("t.csv", "x\n1\n2.5\n", &[2], &[1.0, 2.5]);
    check("t.txt", "7", &[1], &[7.0]);
    check("t.tsv", "x\n1,5\n2\n", &[2], &[1.5, 2.0]);
    check("t.csv", "sep=;\n1,5\n2,25\n", &[2], &[1.5, 2.25]);
}

#[test]
fn plain_readings_are_not_doubted() {
    check("t.csv", "1,5\n2,25\n", &[2, 2], &[1.0, 5.0, 2.0, 25.0]);
    check("t.csv", "from,to\n1,5\n2,25\n", &[2, 2], &[1.0, 5.0, 2.0, 25.0]);
    check("t.csv", "sep=,\n1,05\n2,25\n", &[2, 2], &[1.0, 5.0, 2.0, 25.0]);
    check("t.csv", "0,1,2\n3,4,5\n", &[2, 3], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    check("t.csv", "1.234,2.345\n", &[2], &[1.234, 2.345]);
    check("t.csv", "1,234;2,345\n", &[2], &[1.234, 2.345]);
    check("t.txt", "100 200 -inf TRUE\n", &[4], &[100.0, 200.0, f64::NEG_INFINITY, 1.0]);
}

#[test]
fn a_hash_in_a_label_loses_no_row() {
    let options = Options { columns: vec![super::Column::Name("x".into())], ..Options::default() };
    let text = b"name,x\nC#,1\nrun #2,2\n\"#3 # a\",3 # a note\n# gone,9\n";
    let (_, values) = read("t.csv", text, &options).unwrap();
    assert_eq!(Vec::from_iter(values.iter().map(|it| it.parts().0)), [1.0, 2.0, 3.0]);
    refused("t.csv", b"name,x\n#1,1\nb,2\n", &options, "row 2: this may be a comment or a row");
}

#[test]
fn whole_numbers_keep_every_digit() {
    let text = b"9007199254740993,1.000e+02,-1\n";
    let (_, values) = read("t.csv", text, &as_dtype(DType::I64)).unwrap();
    assert_eq!(values, [9_007_199_254_740_993, 100, -1].map(Scalar::Int));
    refused("t.csv", text, &as_dtype(DType::U64), "row 1, column 3: -1 does not fit u64");
    refused("t.csv", b"x\n1\n2.5\n", &as_dtype(DType::I32), "row 3, column 1: 2.5 does not fit");
}

#[test]
fn faults_and_doubts_name_the_row_and_the_cause() {
    for (text, cause) in [
        ("", "holds no numbers"),
        ("x,y\n", "holds no numbers"),
        ("1,2,3\r\n\r\n4,5\r\n", "row 3: it has 2 values and row 1 has 3"),
        ("1,2,3\n4,,6\n", "row 2, column 2: the cell is empty"),
        ("1,,3\n4,5,6\n", "row 1, column 2: the cell is empty"),
        (",2,3\n4,5,6\n", "row 1, column 1: the cell is empty"),
        ("x\n1.5\n\"\"\n2.5\n", "row 3, column 1: the cell is empty"),
        ("1,2,3\n4,5,six\n", "row 2, column 3: `six` is not a number"),
        ("1,2,e\n4,5,6\n", "row 1, column 3: `e` is not a number"),
        ("x,y\nNA,NA\n4,5\n", "row 2, column 1: `NA` is not a number"),
        ("x,y,z\nlow,high,3\n4,5,6\n", "row 2, column 1: `low` is not a number"),
        ("not measured,2,3\n4,5,6\n", "row 1, column 1: `not measured` is not a number"),
        ("about 1.5 2\n3 4\n", "row 1, column 1: `about` is not a number"),
        ("x\nabout 1.5\n2\n", "row 2, column 1: `about 1.5` is not a number"),
        ("x,y,z\n1,2,\n4,5,\n", "row 2, column 3: the cell is empty"),
        ("1.2.3\n4.5\n", "row 1, column 1: `1.2.3` is not a number"),
        ("12 kg\n4.5\n", "row 1, column 1: `12 kg` is not a number"),
        ("1,2\n#N/A,4\n", "row 2, column 1: `#N/A` is not a number"),
        ("name;x\nann;1,5\nbo;2,5\n", "row 2, column 1: `ann` is not a number"),
        ("1,2\n3,4\nTotal,6\n", "row 3, column 1: `Total` is not a number"),
        ("1\n1e999\n", "row 2, column 1: `1e999` is not a number"),
        ("1.5;2\n3;4,5\n", "row 2, column 2: `4,5` implies decimal commas, but `1.5` in row 1"),
        ("1.234;5\n6;7\n", "row 1, column 1: `1.234` may mean 1.234 or 1234"),
        ("5\t1,234\n6\t7\n", "row 1, column 2: `1,234` may mean 1.234 or 1234"),
        ("depth\n1,5\n2,25\n", "row 2: `1,5` may be two numbers, or one with a decimal comma"),
        ("1\n2,25\n", "row 2: `2,25` may be two numbers"),
        ("1,5\n2,05\n", "row 1: `1,5` may be two numbers"),
        (",x,y\n0,1.5,2.5\n", "row 1: the first column has no name"),
        (",0,1\n0,1.5,2.5\n", "row 1: 0, 1, 2 and so on may be the names of columns"),
        ("0,1,2\n0.5,1.5,2.5\n", "row 1: 0, 1, 2 and so on may be the names of columns"),
    ] {
        refused("t.csv", text.as_bytes(), &Options::default(), cause);
    }
    refused(
        "t.tsv",
        b"1\t\t3\n\t5\t6\n",
        &Options::default(),
        "row 1, column 2: the cell is empty",
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_way_of_saving_changes_nothing(
        rows in prop::collection::vec(prop::array::uniform3(-1e7..1e7_f64), 2..6),
        (separator, mark) in select(&[
            (",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), ("  ", "."), (" ", ","),
        ][..]),
        end in select(&["\n", "\r\n", "\r", "\n\n", " # note\n"][..]),
        top in select(&["", "\u{feff}", "Survey of 2024\n", "# 1 2 3\n"][..]),
        quote in select(&["", "\""][..]),
        header: bool,
    ) {
        let quoted = |cell| format!("{quote}{cell}{quote}");
        let line = |cells: [String; 3]| cells.map(quoted).join(separator) + end;
        let names = header.then(|| ["x", "y", "z"].map(String::from));
        let numbers = rows.iter().map(|row| row.map(|value| value.to_string().replace('.', mark)));
        let lines: String = names.into_iter().chain(numbers).map(line).collect();
        check("t.csv", format!("{top}{lines}"), &[rows.len() as u64, 3], rows.as_flattened());
    }

    #[test]
    fn no_text_panics(text in "(sep=)?([-0-9.,;\"#% \t\r\nxé−]|\"\"|\n|,){0,40}") {
        let _ = read("t.csv", text.as_bytes(), &Options::default());
    }
}
