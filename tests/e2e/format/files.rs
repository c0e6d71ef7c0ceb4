//! Data files, on their way from the user's folder to the device.

use std::fs;

use kernq_tests::{Cluster, Site, Target, checkout, on_every_target, write_npy};
use serde_json::json;

use super::{ADD, column, finish, output, with_code};

on_every_target!(every_form);

/// Every file counts up from 0.
fn every_form(target: Target) {
    let site = Site::new();
    let fixtures = [
        "plain.npy",
        "fortran.npy",
        "scalar.npy",
        "empty.npy",
        "deflated.npz",
        "deep.png",
        "rgb.tif",
    ];
    for name in fixtures {
        site.write(name, fs::read(checkout("jobs/fixtures/arrays").join(name)).unwrap());
    }
    site.write("Mesures été.CSV", "\u{feff}Essai 3;;\r\nx;y;z\r\n0,0;1;2\r\n;;\r\n3;4;5,0\r\n");
    site.write("tabs.tsv", "0\t1\n2\t3\n");
    site.write("data/column.txt", "# depth\n0\n1\n2\n");
    site.write("bare.bin", bytemuck::bytes_of(&[0, 1]));
    site.write("bare.dat", bytemuck::bytes_of(&[0, 1, 2, 3]));
    let forms: [(&str, &[u64]); 12] = [
        ("file = 'plain.npy'", &[2, 3]),
        ("file = 'fortran.npy'", &[2, 3, 4]),
        ("file = 'scalar.npy'", &[]),
        ("file = 'empty.npy'", &[0, 3]),
        ("file = 'deflated.npz', member = 'grid'", &[3, 2]),
        ("file = 'deep.png'", &[20, 15]),
        ("file = 'rgb.tif'", &[2, 5, 3]),
        ("file = 'Mesures été.CSV'", &[2, 3]),
        ("file = 'tabs.tsv'", &[2, 2]),
        ("file = './data/column.txt'", &[3]),
        ("file = 'bare.bin'", &[2]),
        ("file = 'bare.dat', format = 'raw', shape = [4, 1]", &[4, 1]),
    ];
    let mut job = String::new();
    for (n, (keys, _)) in forms.iter().enumerate() {
        job += &format!("buffers.b{n} = {{ {keys}, dtype = 'i32', output = true }}\n");
    }
    let launch = |n| {
        format!("{{ kernel = 'add', global = ['b{n}.size'], args = ['b{n}', {{ i32 = 1 }}] }},")
    };
    job += &format!("steps = [{}]", (0..forms.len()).map(launch).collect::<String>());
    site.run(target, &with_code(&job, ADD)).ok();
    for (n, (keys, shape)) in forms.into_iter().enumerate() {
        let array = site.npy(&format!("out/b{n}.npy"));
        let want: Vec<i32> = (1..=shape.iter().product::<u64>() as i32).collect();
        assert_eq!((&array.shape[..], array.values::<i32>()), (shape, want), "{keys}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_a_fault_of_the_job() {
    let site = Site::new();
    site.write("ragged.csv", "1,2,3\n4,5\n");
    site.write("photo.jpg", "");
    site.write("bare.raw", [0; 4]);
    write_npy(site.path("large.npy"), "<i4", &[2], &[1, 300]);
    for (keys, cause) in [
        ("file = 'ragged.csv'", "ragged.csv: row 2"),
        ("file = 'photo.jpg'", "not a readable picture"),
        ("file = 'bare.raw'", "`dtype`"),
        ("file = 'large.npy', dtype = 'u8'", "[1]: 300 does not fit u8"),
        ("file = 'absent.npy'", "absent.npy"),
        ("files = 'absent/*.npy'", "absent/*.npy"),
    ] {
        let job = format!("steps = [{{ set = 'x', value = 1 }}]\nbuffers.x = {{ {keys} }}");
        site.write("job.toml", with_code(&job, ADD));
        for command in ["check", "run"] {
            site.kernq(&[command, "job.toml"]).exits(2).says("job.toml:2").says(cause);
        }
    }
}

#[test]
fn globs_and_lists_are_axes_that_zip_and_name_the_outputs() {
    let cluster = Cluster::with_agent(&[]);
    for (name, text) in [
        ("in/b.csv", "3,4,5"),
        ("in/a.csv", "1,2"),
        ("in/notes.md", ""),
        ("ten.txt", "10"),
        ("one.txt", "1"),
    ] {
        cluster.write(name, text);
    }
    let job = r#"
        zip = [["row", "gain"]]
        buffers.row = { files = "in/*.csv", dtype = "i32", output = true }
        buffers.gain = { files = ["ten.txt", "one.txt"], dtype = "i32" }
        steps = [{ kernel = "add", global = ["row.size"], args = ["row", { i32 = "gain.at(0)" }] }]
    "#;
    let id = finish(&cluster, Target::Cpu, &with_code(job, ADD), "succeeded");
    assert_eq!(
        column(&cluster.tasks(id), "/params"),
        json!([{ "row": "in/a.csv", "gain": "ten.txt" }, { "row": "in/b.csv", "gain": "one.txt" }])
    );
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--name-by", "row"]).ok();
    assert_eq!(output::<i32>(&cluster, "a/row"), [11, 12]);
    assert_eq!(output::<i32>(&cluster, "b/row"), [4, 5, 6]);
}

#[test]
fn names_with_backslashes_find_their_files() {
    let site = Site::new();
    site.write("src/negate.cl", "kernel void f(global int *x, global int *y) { *y = -*x; }");
    site.write("data/deep/one.csv", "7\r\n");
    let job = r#"
        opencl.sources = 'src\negate.cl'
        buffers.x = { files = '.\data\d*\*.csv', dtype = "i32" }
        buffers.y = { like = "x", output = true }
        steps = [{ kernel = "f", global = [1], args = ["x", "y"] }]"#;
    site.run(Target::Cpu, job).ok();
    assert_eq!(site.npy("out/y.npy").values::<i32>(), [-7]);
}
