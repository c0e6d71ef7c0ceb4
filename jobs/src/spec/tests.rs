use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::dtype::DType;
use crate::fault::render;
use crate::job::Job;
use crate::testing::{Folder, for_all};
use crate::{Overrides, Plan, Submission, Syntax, parse, resolve};

/// Has every kind of buffer, step and argument.
const RICH: &str = r#"
name = "rich"
timeout = "1m 30s"
require = "device.memory > GiB"
each = "model"
zip = [["x", "gain"]]
where = "n % 2 == 0"
skip_on = ["limit"]
defines = ["n", "T"]
measure = { runs = 2 }
params = { T = "float", big = 18446744073709551615, fast = true }
sweep = { n = { start = 2, end = 9, step = 1 }, gain = [0.5, 2] }
opencl = { sources = ["k.cl"], options = ["-w"] }
cuda = { code = "", headers = { "a.h" = "k.cl" }, compiler = "nvcc" }
[buffers]
x = { files = "*.npy", image = true }
y = { like = "x", fill = -1.5, output = true, expect = "a.npy", rtol = 1e-3 }
z = { dtype = "c64", data = [[1, 2], [3, "n"]], symbol = "z" }
r = { dtype = "uint8", shape = ["y.size + 1", 2], random = "task", low = 1, high = 9 }
g = { from = { job = 3, output = "y", gather = true } }
[[steps]]
for = "i"
start = 3
end = 0
step = -1
until = "r.at(i) > 0"
steps = [{ swap = ["x", "y"] }, { set = "z", value = [0, 1] }, { copy = "g", to = "y", count = 1 }]
[[steps]]
backend = "cuda"
kernel = "k"
groups = [1, "n"]
local = 32
args = ["x", { buffer = "r", offset = 1, cast = true }, { u64 = "big" }, { f32 = [1, "gain"] },
    { struct = [{ i8 = 1 }, { struct = [{ f64 = 2 }] }] }, { local_bytes = 8 }, { null = true }]
"#;

fn folder() -> Folder {
    let folder = Folder::default().with("k.cl", "").with_zeros("a.npy", DType::F32, &[2, 3]);
    folder.with_zeros("b.npy", DType::F32, &[4, 5])
}

fn submit(text: &str, syntax: Syntax) -> Submission {
    parse(text.as_bytes(), syntax, &Overrides::default()).unwrap()
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

#[test]
fn json_spells_the_same_job() {
    let spec = submit(RICH, Syntax::Toml).spec;
    assert_eq!(submit(&serde_json::to_string(&spec).unwrap(), Syntax::Json).spec, spec);
}

#[test]
fn submissions_and_jobs_survive_storage() {
    let submission = submit(&RICH.replace("-1.5", "-inf"), Syntax::Toml);
    let stored = rmp_serde::to_vec_named(&submission).unwrap();
    assert_eq!(rmp_serde::from_slice::<Submission>(&stored).unwrap(), submission);
    let (job, _) = resolve(&submission, &mut folder()).unwrap();
    let stored = rmp_serde::to_vec_named(&job).unwrap();
    assert_eq!(rmp_serde::from_slice::<Job>(&stored).unwrap(), job);
    let newer = Plan::new(&Job { version: job.version + 1, ..job }).unwrap_err();
    assert!(newer[0].message.contains("newer kernq"));
}

#[test]
fn the_schema_file_is_current() {
    let schema = schemars::generate::SchemaSettings::draft07()
        .with_transform(schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
            schema.remove("default");
        }))
        .into_generator()
        .into_root_schema_for::<JobSpec>();
    let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    let file = repository().join("schemas/job.schema.json");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&file, &text).unwrap();
    }
    assert!(std::fs::read_to_string(file).unwrap() == text, "rerun with UPDATE_SCHEMAS=1");
}

#[test]
fn the_manual_names_every_key_and_its_jobs_are_sound() {
    let read = |page| std::fs::read_to_string(repository().join(page)).unwrap();
    let manual = ["docs/jobs.md", "docs/commands.md", "docs/sharing.md"].map(read).concat();
    let jobs: Vec<_> = manual.split("```toml\n").skip(1).collect();
    assert!(jobs.len() > 1);
    for job in jobs {
        submit(job.split("```").next().unwrap(), Syntax::Toml);
    }
    let manual = manual + &read("docs/kernels.md");
    let schema = schemars::schema_for!(JobSpec).to_value();
    for table in schema["$defs"].as_object().unwrap().values().chain([&schema]) {
        let keys = table["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
        for key in keys.filter(|key| DType::named(key).is_none()) {
            let forms = [
                format!("`{key}`"),
                format!(".{key}`"),
                format!("`{key}."),
                format!("[{key}]"),
                format!("{key} = "),
            ];
            assert!(forms.iter().any(|form| manual.contains(form)), "{key}");
        }
    }
}

/// Takes a text as far as it goes: to rendered faults, or through some of its tasks.
fn exercise(bytes: &[u8], syntax: Syntax) {
    let resolved = parse(bytes, syntax, &Overrides::default())
        .and_then(|submission| resolve(&submission, &mut folder()).map(|(job, _)| job));
    match resolved {
        Ok(job) => {
            let plan = Plan::new(&job).unwrap();
            let last = plan.task_count() - 1;
            assert!(plan.memory().least <= plan.memory().most && plan.variant(last) <= last);
            assert_eq!(plan.params(last).len(), job.params.len() + job.axes.len());
            drop((plan.warnings(), plan.task(last / 2), plan.build(last, Backend::Cuda)));
        }
        Err(faults) => assert!(render(&faults, "job", bytes, true).contains("error")),
    }
}

#[test]
fn no_edit_of_a_jobs_values_panics() {
    let words = "0 -1 1.5 nan 9223372036854775807 18446744073709551615 -9223372036854775808 true \
                 [] [[]] [0] [1,[2]] {} {i8=1} '' 'x' 'r' 'n' 'x.shape[9]' 'r.size*r.size' 'i' \
                 'g.at(n)' 'pow(2,63)' 'é' '..' '**a' 'c128' 'bool' 1979-05-27";
    let words: Vec<_> = words.split(' ').collect();
    let values =
        regex::Regex::new(r#""[^"]*"|\[[^\[\]=\n]*,[^\[\]=\n]*\]|-?\b[0-9][0-9.e-]*|true"#);
    let values = values.unwrap();
    for_all(proptest::collection::vec((any::<Index>(), select(words)), 1..3), |edits| {
        let mut text = RICH.to_owned();
        for (which, word) in edits {
            let spans: Vec<_> = values.find_iter(&text).map(|found| found.range()).collect();
            text.replace_range(which.get(&spans).clone(), word);
        }
        exercise(text.as_bytes(), Syntax::Toml);
    });
}

#[test]
fn no_damage_to_a_jobs_bytes_panics() {
    let json = serde_json::to_string_pretty(&submit(RICH, Syntax::Toml).spec).unwrap();
    let texts = select(vec![(RICH.to_owned(), Syntax::Toml), (json, Syntax::Json)]);
    let patch = prop_oneof![
        proptest::collection::vec(any::<u8>(), 0..3),
        "[\\]\\[{}\"'=.,#\\\\\r\n\té漢a0]{0,3}".prop_map(String::into_bytes),
    ];
    for_all((texts, any::<Index>(), 0..40_usize, patch), |((text, syntax), at, cut, patch)| {
        let mut bytes = text.into_bytes();
        let start = at.index(bytes.len());
        bytes.splice(start..(start + cut).min(bytes.len()), patch);
        exercise(&bytes, syntax);
    });
}
