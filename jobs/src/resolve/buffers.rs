//! The rules between a buffer's keys, and its outline.

use crate::array::Format;
use crate::fault::Fault;
use crate::job::{Against, Axis, Buffer, Contents, Expect, Job};
use crate::limits::{MAX_NAME_BYTES, MAX_NAMES};
use crate::spec::{Answer, BufferSpec, JobSpec};

pub(super) fn outline(spec: &JobSpec, job: &mut Job, faults: &mut Vec<Fault>) {
    for (name, buffer) in &spec.buffers {
        let mut fault = |key: &str, message: &str| {
            faults.push(Fault::new(format!("buffers.{name}{key}"), message));
        };
        check_name(name, &mut fault);
        check_keys(buffer, &mut fault);
        check_layout(buffer, &mut fault);
        match buffer.answer() {
            Some(Answer { reference: Some(_), job: None, output: None })
                if spec.reference.is_none() =>
            {
                fault(".expect", "the job has no `[reference]`");
            }
            None
            | Some(
                Answer { reference: Some(_), job: None, output: None }
                | Answer { reference: None, job: Some(_), .. },
            ) => {}
            Some(_) => fault(
                ".expect",
                "expected `{ reference = BUFFER }` or `{ job = ID, output = NAME }`",
            ),
        }
        if makes_an_axis(buffer) && job.axes.insert(name.clone(), Axis::List([].into())).is_some() {
            fault("", "this buffer is an axis already; remove the one of its name from `sweep`");
        }
        job.buffers.push(outline_one(name, buffer));
    }
}

fn makes_an_axis(buffer: &BufferSpec) -> bool {
    buffer.files.is_some() || buffer.from.as_ref().is_some_and(|from| !from.gather)
}

fn has_inputs(buffer: &BufferSpec) -> bool {
    buffer.file.is_some() || buffer.files.is_some() || buffer.from.is_some()
}

fn outline_one(name: &str, spec: &BufferSpec) -> Buffer {
    let contents = match (&spec.data, &spec.fill, &spec.random) {
        _ if has_inputs(spec) => Contents::Inputs([].into()),
        (Some(data), ..) => Contents::Data(data.clone()),
        (_, Some(value), _) => Contents::Fill(value.clone()),
        (.., Some(seed)) => {
            Contents::Random { seed: seed.clone(), low: spec.low.clone(), high: spec.high.clone() }
        }
        _ => Contents::Zeros,
    };
    let expect = spec.expect.as_ref().map(|_| Expect {
        against: match spec.answer() {
            Some(Answer { reference: Some(buffer), .. }) => Against::Reference(buffer.clone()),
            Some(Answer { job: Some(job), .. }) => Against::Job(*job),
            _ => Against::File,
        },
        input: None,
        choices: None,
        rtol: spec.rtol.clone(),
        atol: spec.atol.clone(),
    });
    Buffer {
        name: name.into(),
        dtype: spec.dtype.map(|name| name.0),
        shape: spec.shape.as_ref().map(|shape| shape.to_vec()),
        like: spec.like.clone(),
        contents,
        output: spec.output,
        expect,
        symbol: spec.symbol.clone(),
        image: spec.image,
    }
}

/// An output's name becomes part of a URL and of a file's name.
fn check_name(name: &str, fault: &mut impl FnMut(&str, &str)) {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !plain || name.is_empty() || name.starts_with('-') {
        fault("", "a buffer's name is made of letters, digits, `_` and `-`");
    } else if name.len() + ".npy".len() > MAX_NAME_BYTES {
        fault("", "the name is too long for a file's name");
    }
}

fn check_keys(spec: &BufferSpec, fault: &mut impl FnMut(&str, &str)) {
    let contents = [
        ("file", spec.file.is_some()),
        ("files", spec.files.is_some()),
        ("from", spec.from.is_some()),
        ("data", spec.data.is_some()),
        ("fill", spec.fill.is_some()),
        ("random", spec.random.is_some()),
    ];
    let mut given = contents.iter().filter(|(_, given)| *given).map(|(key, _)| key);
    if let (Some(first), Some(second)) = (given.next(), given.next()) {
        fault("", &format!("`{first}` and `{second}` both give the contents; keep one"));
    }
    let reads_files = spec.file.is_some() || spec.files.is_some();
    let companions = [
        ("member", spec.member.is_some(), "file", reads_files),
        ("columns", spec.columns.is_some(), "file", reads_files),
        ("format", spec.format.is_some(), "file", reads_files),
        ("low", spec.low.is_some(), "random", spec.random.is_some()),
        ("high", spec.high.is_some(), "random", spec.random.is_some()),
        ("rtol", spec.rtol.is_some(), "expect", spec.expect.is_some()),
        ("atol", spec.atol.is_some(), "expect", spec.expect.is_some()),
    ];
    let mut alone = companions.iter().filter(|(_, given, _, accompanied)| *given && !accompanied);
    if let Some((key, _, main, _)) = alone.next() {
        fault("", &format!("`{key}` goes only with `{main}`"));
    }
    if spec.columns.as_ref().is_some_and(|columns| !(1..=MAX_NAMES).contains(&columns.len())) {
        fault(".columns", &format!("name from 1 to {MAX_NAMES} columns"));
    }
    if let Some(image) = spec.image.get() {
        if ![1, 2, 4].contains(&image.channel_count()) {
            fault(
                ".image.channels",
                "an image has 1, 2 or 4 channels; with 4, RGB gains an alpha channel",
            );
        }
        image.sampler().fault().into_iter().for_each(|message| fault(".image", message));
    }
    if spec.files.as_ref().is_some_and(|files| files.is_empty()) {
        fault(".files", "the list has no files");
    }
    if spec.from.as_ref().is_some_and(|from| from.job.is_none()) {
        fault(".from", "name the job, with `job = ID` here or with `--from BUFFER=ID`");
    }
}

fn check_layout(spec: &BufferSpec, fault: &mut impl FnMut(&str, &str)) {
    if spec.like.is_some() {
        return;
    }
    let raw = spec.format.or(spec.file.as_deref().and_then(Format::of)) == Some(Format::Raw);
    let lacks_dtype = spec.dtype.is_none() && (raw || !has_inputs(spec));
    let lacks_shape = spec.shape.is_none() && spec.data.is_none() && !has_inputs(spec);
    match (lacks_dtype, lacks_shape) {
        (true, true) => {
            fault("", "the buffer needs a `dtype` and a `shape`, or `like`, or a `file`")
        }
        (true, false) => fault("", "the buffer needs a `dtype`, such as \"f32\""),
        (false, true) => fault("", "the buffer needs a `shape`, such as [1024]"),
        (false, false) => {}
    }
}
