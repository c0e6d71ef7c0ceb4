//! Binary files, as NumPy, Pillow and tifffile write them and as accidents and malice leave them.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::dtype::{DType, Layout};

/// Each of these counts up from 0, or marks the multiples of 3 if it is a mask.
const RAMPS: [(&str, &str); 31] = [
    ("plain.npy", "f32[2, 3]"),
    ("fortran.npy", "i16[2, 3, 4]"),
    ("big-endian.npy", "c64[3]"),
    ("half.npy", "f16[5]"),
    ("scalar.npy", "f64[]"),
    ("empty.npy", "u32[0, 3]"),
    ("mask.npy", "bool[3, 10]"),
    ("version-3.npy", "u64[2]"),
    ("single.npz", "i64[4]"),
    ("grey.png", "u8[2, 3]"),
    ("deep.png", "u16[20, 15]"),
    ("rgba.png", "u8[2, 3, 4]"),
    ("mask.png", "bool[3, 10]"),
    ("clear-mask.png", "bool[3, 10]"),
    ("palette.png", "u8[2, 2, 3]"),
    ("rgb.tif", "u8[2, 5, 3]"),
    ("float.tif", "f32[2, 5]"),
    ("stack.tif", "u16[2, 3, 5]"),
    ("tiled.tif", "i16[17, 18]"),
    ("planes.tif", "u16[2, 5, 3]"),
    ("mask.tif", "bool[3, 10]"),
    ("thumbnail.tif", "u8[2, 6]"),
    ("thumbnail-first.tif", "u8[2, 6]"),
    ("bands.tif", "u8[6, 7, 4]"),
    ("tiled-bands.tif", "u16[17, 18, 4]"),
    ("padded.tif", "u8[16, 1]"),
    ("white-zero.tif", "f32[2, 5]"),
    ("low-bit-first.tif", "bool[3, 10]"),
    ("one-header.tif", "u16[5, 3, 6]"),
    ("truncated.tif", "f32[5, 3, 6]"),
    ("metamorph.tif", "u8[5, 3, 6]"),
];

pub(super) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Checks on the way that the layout and any offset tell the truth about the bytes.
pub(super) fn read(name: &str, file: &[u8], options: &Options) -> Result<(Layout, Vec<Scalar>)> {
    let decoded = open(Cursor::new(file), name, options)?;
    let (layout, offset) = (decoded.layout.clone(), decoded.offset);
    let mut bytes = Vec::new();
    decoded.write_to(&mut bytes)?;
    assert_eq!(bytes.len() as u64, layout.bytes());
    assert!(offset.is_none_or(|offset| file[offset as usize..].starts_with(&bytes)));
    let values = bytes.chunks(layout.dtype.size()).map(|bytes| Scalar::decode(layout.dtype, bytes));
    let values = values.collect();
    Ok((layout, values))
}

#[track_caller]
pub(super) fn refused(name: &str, file: &[u8], options: &Options, cause: &str) {
    match read(name, file, options) {
        Err(Error::Invalid(message)) => {
            assert!(message.starts_with(name) && message.contains(cause), "{cause}\n{message}");
        }
        other => panic!("{name} should be refused with {cause:?}, but gives {other:?}"),
    }
}

pub(super) fn as_dtype(dtype: DType) -> Options {
    Options { dtype: Some(dtype), ..Options::default() }
}

fn member(name: &str) -> Options {
    Options { member: Some(name.into()), ..Options::default() }
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "fixtures/arrays", name]))
        .unwrap()
}

#[track_caller]
fn check_ramp(name: &str, file: &[u8], options: &Options, want: &str) {
    let (layout, values) = read(name, file, options).unwrap();
    assert_eq!(layout.to_string(), want, "{name}");
    for (position, value) in (0..).zip(values) {
        let want = if layout.dtype == DType::Bool { (position % 3 == 0).into() } else { position };
        assert_eq!(value.whole(), Some(want), "{name}, element {position}");
    }
}

fn npy(dictionary: &str, data: &[u8]) -> Vec<u8> {
    let length = (dictionary.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], dictionary.as_bytes(), data].concat()
}

fn npy_of(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(
        &format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}}}"),
        data,
    )
}

fn npz(contents: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("a.npy", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(contents).unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn every_form_gives_the_array_that_was_saved() {
    for (name, layout) in RAMPS {
        check_ramp(&name.to_uppercase(), &fixture(name), &Options::default(), layout);
    }
    check_ramp("a.npz", &fixture("deflated.npz"), &member("rows"), "u16[9]");
    check_ramp("a.npz", &fixture("deflated.npz"), &member("grid.npy"), "f64[3, 2]");
    let python_2 = npy_of("|u1", "False", "(1L, 2L)", &[0, 1]);
    check_ramp("a.npy", &python_2, &Options::default(), "u8[1, 2]");
}

#[test]
fn a_tiff_comes_upright_from_every_orientation() {
    for name in (1..=8).map(|orientation| format!("orientation-{orientation}.tif")) {
        check_ramp(&name, &fixture(&name), &Options::default(), "u8[2, 5, 3]");
    }
}

#[test]
fn tiles_that_were_left_out_hold_the_no_data_value() {
    let (_, values) = read("a.tif", &fixture("sparse.tif"), &Options::default()).unwrap();
    let want = (0..256).chain([7; 256]);
    assert!(values.iter().map(|value| value.whole()).eq(want.map(Some)));
}

#[test]
fn a_stack_with_one_header_is_refused_if_pictures_are_missing() {
    let whole = fixture("one-header.tif");
    refused("a.tif", &whole[..whole.len() - 1], &Options::default(), "describes 5 pictures");
}

#[test]
fn only_a_file_that_needs_no_change_is_used_in_place() {
    let offset = |name, options| open(Cursor::new(fixture(name)), name, &options).unwrap().offset;
    assert_eq!(offset("plain.npy", as_dtype(DType::F32)), Some(128));
    assert_eq!(
        offset("plain.npy", Options { shape: Some(vec![6]), ..Options::default() }),
        Some(128)
    );
    assert_eq!(offset("plain.npy", as_dtype(DType::I32)), None);
    assert_eq!(offset("big-endian.npy", Options::default()), None);
}

#[test]
fn headers_are_the_ones_that_numpy_writes() {
    for name in ["plain.npy", "half.npy", "scalar.npy", "mask.npy"] {
        let (layout, _) = read(name, &fixture(name), &Options::default()).unwrap();
        assert_eq!(npy_header(&layout), fixture(name)[..128], "{name}");
    }
}

#[test]
fn dtype_converts_and_shape_reshapes() {
    let options = Options { shape: Some(vec![6, 4]), ..as_dtype(DType::F16) };
    check_ramp("a.npy", &fixture("fortran.npy"), &options, "f16[6, 4]");
    refused(
        "a.npy",
        &fixture("plain.npy"),
        &options,
        "6 elements as [2, 3], but the shape [6, 4] needs 24",
    );
    refused(
        "a.png",
        &fixture("deep.png"),
        &as_dtype(DType::U8),
        "element [17, 1]: 256 does not fit u8",
    );
}

#[test]
fn raw_files_need_a_dtype_that_divides_them() {
    check_ramp("a.bin", &[0, 0, 1, 0], &as_dtype(DType::U16), "u16[2]");
    check_ramp(
        "a.dat",
        &[0, 1],
        &Options { format: Some(Format::Raw), ..as_dtype(DType::I8) },
        "i8[2]",
    );
    refused("a.raw", &[0; 4], &Options::default(), "add `dtype`");
    refused("a.raw", &[0; 6], &as_dtype(DType::F32), "6 bytes are not a whole number of f32");
}

#[test]
fn refusals_name_the_cause() {
    let plain = Options::default();
    for (name, contents, cause) in [
        ("a.gif", "grey.png", "this ending is not one of"),
        ("a.npy", "objects.npy", "Python objects"),
        ("a.npy", "single.npz", "give it the ending `.npz`"),
        ("a.npy", "grey.png", "not a `.npy` file"),
        ("a.npz", "plain.npy", "not a readable `.npz`"),
        ("a.npz", "deflated.npz", "with `member`; it holds `rows`, `grid`"),
        ("a.png", "rgb.tif", "not a readable PNG"),
        ("a.tif", "uneven.tif", "page 2 is u8[1, 2] and page 1 is u8[2, 6]"),
        ("a.png", "animated.png", "an animation of 2 frames"),
        ("a.tif", "palette.tif", "a palette"),
        ("a.tif", "volume.tif", "a volume of 2 slices"),
        ("a.tif", "below-thumbnail.tif", "its pages are thumbnails"),
        ("a.csv", "single.npz", "not text"),
    ] {
        refused(name, &fixture(contents), &plain, cause);
    }
    refused("a.npz", &fixture("deflated.npz"), &member("row"), "no member `row`; it holds `rows`");
    refused("a.npy", &fixture("plain.npy"), &member("x"), "remove `member`");
    refused(
        "a.npy",
        &fixture("plain.npy")[..140],
        &plain,
        "ends 12 bytes into an array of f32[2, 3]",
    );
}

#[test]
fn hostile_headers_are_refused_before_any_data_is_read() {
    let plain = Options::default();
    let overflowing = npy_of("<f8", "True", "(4294967296, 4294967296, 4)", &[0; 8]);
    refused("a.npy", &overflowing, &plain, "ends 8 bytes into");
    refused("a.npz", &npz(&overflowing), &plain, "ends 8 bytes into");
    refused("a.npy", &npy_of("<f8", "False", "(-1,)", &[]), &plain, "unreadable");
    refused("a.npy", &npy(&"[".repeat(5000), &[]), &plain, "nest too deeply");
    refused("a.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", &plain, "claims 4294967295 bytes");

    let mut picture = Vec::new();
    let mut writer = ::png::Encoder::new(&mut picture, 1 << 20, 1 << 20).write_header().unwrap();
    writer.write_chunk(::png::chunk::IDAT, &[0; 8]).unwrap();
    drop(writer);
    refused("a.png", &picture, &plain, "a picture may take 2.0 GiB");
}

#[test]
fn an_archive_is_inflated_no_further_than_its_header_and_the_limit_allow() {
    let padded = npz(&npy_of("|u1", "False", "(1,)", &[0; 1 << 16]));
    refused("a.npz", &padded, &Options::default(), "longer than its array");

    let mut boastful = npz(&npy_of("|u1", "False", "(4000000000,)", &[]));
    let directory = boastful.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    boastful[directory + 24..][..4].copy_from_slice(&4_100_000_000_u32.to_le_bytes());
    refused("a.npz", &boastful, &as_dtype(DType::F32), "a decoded array may take 8.0 GiB");
    refused("a.npz", &boastful, &Options::default(), "damaged");
}

#[test]
fn a_changed_byte_in_an_archive_is_noticed() {
    let mut archive = fixture("single.npz");
    let header = archive.windows(6).position(|bytes| bytes == b"\x93NUMPY").unwrap();
    archive[header + 128] ^= 1;
    refused("a.npz", &archive, &Options::default(), "damaged");
}

#[test]
fn a_failing_writer_is_not_the_files_fault() {
    let decoded = open(Cursor::new(fixture("grey.png")), "a.png", &Options::default()).unwrap();
    assert!(matches!(decoded.write_to(&mut &mut [0; 2][..]), Err(Error::Io(_))));
}

proptest! {
    #![proptest_config(seeded(64))]

    /// The largest shapes span several pieces.
    #[test]
    fn order_of_axes_and_bytes_changes_nothing(
        sides in (0..40_u32, 1..40_u32, 1..40_u32), fortran: bool, big: bool, zipped: bool,
    ) {
        let (a, b, c) = sides;
        let stored = |n| if fortran { (n % a * b + n / a % b) * c + n / a / b } else { n };
        let bytes = |n: u32| if big { n.to_be_bytes() } else { n.to_le_bytes() };
        let data: Vec<u8> = (0..a * b * c).map(stored).flat_map(bytes).collect();
        let descr = if big { ">u4" } else { "<u4" };
        let order = if fortran { "True" } else { "False" };
        let file = npy_of(descr, order, &format!("{sides:?}"), &data);
        let (name, file) = if zipped { ("a.npz", npz(&file)) } else { ("a.npy", file) };
        check_ramp(name, &file, &Options::default(), &format!("u32[{a}, {b}, {c}]"));
    }
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn damage_never_panics(
        (name, _) in select(&RAMPS[..]),
        changes in prop::collection::vec(any::<(Index, u8)>(), 0..4),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        let mut file = fixture(name);
        for (place, byte) in changes {
            *place.get_mut(&mut file) = byte;
        }
        file.truncate(cut.map_or(file.len(), |cut| cut.index(file.len())));
        let result = open(Cursor::new(&file), name, &Options::default())
            .and_then(|decoded| decoded.write_to(&mut std::io::sink()));
        prop_assert!(!matches!(result, Err(Error::Io(_))), "{result:?}");
    }
}
