//! Gives buffers their inputs: data files, and the outputs of other jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Files, names, templates};
use crate::array::{Format, Options};
use crate::dtype::DType;
use crate::expr::Value;
use crate::fault::Fault;
use crate::job::{Axis, Choices, Contents, Input, Job};
use crate::limits::{MAX_FAULTS, MAX_INPUTS};
use crate::spec::{Answer, BufferSpec, ExpectSpec, JobSpec, Upstream};
use crate::task::JobId;

/// The data files that a job names: the path of the key, its value, and whether it may be a glob.
pub(super) fn references(spec: &JobSpec) -> impl Iterator<Item = (String, &str, bool)> {
    spec.buffers.iter().flat_map(|(name, buffer)| {
        let single = buffer.file_names();
        let globs = buffer.files.iter().flat_map(|files| files.iter().map(|glob| ("files", glob)));
        let all = single.chain(globs);
        all.map(move |(key, file)| (format!("buffers.{name}.{key}"), file.as_str(), key == "files"))
    })
}

pub(super) fn load(spec: &JobSpec, files: &mut dyn Files, job: &mut Job, faults: &mut Vec<Fault>) {
    let mut loader = Loader { spec, files, job, faults, room: MAX_INPUTS };
    // A file is converted to the dtype of the buffer that it is `like`, so that one comes first.
    let mut buffers: Vec<_> = spec.buffers.values().enumerate().collect();
    buffers.sort_by_cached_key(|(position, _)| loader.likeness(*position).count());
    for (position, buffer) in buffers {
        loader.load(position, buffer);
    }
}

struct Loader<'a> {
    spec: &'a JobSpec,
    files: &'a mut dyn Files,
    job: &'a mut Job,
    faults: &'a mut Vec<Fault>,
    /// How many more inputs the job may have.
    room: usize,
}

impl Loader<'_> {
    /// A buffer, the one that it is `like`, and so on.
    fn likeness(&self, position: usize) -> impl Iterator<Item = &crate::job::Buffer> {
        let buffers = &self.job.buffers;
        let chain = std::iter::successors(buffers.get(position), |buffer| {
            let like = buffer.like.as_ref()?;
            buffers.binary_search_by(|other| other.name.cmp(like)).ok().map(|found| &buffers[found])
        });
        chain.take(buffers.len())
    }

    fn dtype(&self, position: usize) -> Option<DType> {
        self.likeness(position).find_map(|buffer| {
            let first =
                buffer.contents.inputs().first().filter(|input| input.layout.fields.is_none());
            buffer.dtype.or(first.map(|input| input.layout.dtype))
        })
    }

    fn load(&mut self, position: usize, spec: &BufferSpec) {
        let (member, dtype) = (spec.member.clone(), self.dtype(position));
        let (columns, image) =
            (spec.columns.as_deref().unwrap_or_default().to_vec(), spec.image.get());
        let options = Options { member, format: spec.format, dtype, shape: None, columns, image };
        let all = |inputs: Vec<Input>| Contents::Inputs(inputs.into());
        let loaded = match (&spec.file, &spec.files, &spec.from) {
            (Some(file), ..) if self.spec.is_template(file) => {
                Some(("file", self.choices(file, &options).map(Contents::Chosen)))
            }
            (Some(file), ..) => {
                Some(("file", self.array(file, &options).map(|one| all(vec![one]))))
            }
            (_, Some(globs), _) => Some(("files", self.many(position, globs, &options).map(all))),
            (.., Some(from)) => Some(("from", self.upstream(position, from).map(all))),
            _ => None,
        };
        match loaded {
            Some((_, Ok(contents))) => self.job.buffers[position].contents = contents,
            Some((key, Err(message))) => self.fault(position, key, message),
            None => {}
        }
        let expected = match &spec.expect {
            Some(ExpectSpec::File(file)) => self.expect(position, file),
            Some(ExpectSpec::Answer(Answer { job: Some(id), output, .. })) => {
                self.expect_job(position, *id, output.as_deref())
            }
            _ => Ok(()),
        };
        if let Err(message) = expected {
            self.fault(position, "expect", message);
        }
    }

    fn expect(&mut self, position: usize, file: &str) -> Result<(), String> {
        // A reference keeps its own precision; only bare values have no dtype to keep.
        let dtype = self.dtype(position).filter(|_| Format::of(file) == Some(Format::Raw));
        let buffer = &self.job.buffers[position];
        // A file of several tensors holds this one under the buffer's name.
        let member = (Format::of(file) == Some(Format::Safetensors)).then(|| buffer.name.clone());
        let options = Options { dtype, image: buffer.image.get(), ..Options::default() };
        let mut read = |options: &Options| match self.spec.is_template(file) {
            true => Ok((None, Some(self.choices(file, options)?))),
            false => Ok::<_, String>((Some(self.array(file, options)?), None)),
        };
        let found = match member {
            Some(_) => read(&options).or_else(|_| read(&Options { member, ..options }))?,
            None => read(&options)?,
        };
        if let Some(expect) = &mut self.job.buffers[position].expect {
            (expect.input, expect.choices) = found;
        }
        Ok(())
    }

    /// Points are matched on the names that vary in the other job and that this one has too.
    fn expect_job(
        &mut self,
        position: usize,
        id: JobId,
        output: Option<&str>,
    ) -> Result<(), String> {
        let output = output.unwrap_or(&self.job.buffers[position].name).to_owned();
        let (outputs, other) = (self.files.outputs(id, &output)?, self.files.plan(id)?);
        self.take_room(outputs.len())?;
        let shared = other
            .varying_axes()
            .filter(|name| self.spec.is_value(name) || self.job.axes.contains_key(*name));
        let template = Vec::from_iter(shared.map(|name| format!("{name} = {{{name}}}"))).join(", ");
        let by_point =
            outputs.into_iter().rev().map(|(task, input)| (other.fill_in(&template, task), input));
        let choices = Choices::new(&template, by_point.collect());
        if choices.items.is_empty() {
            return Err(format!("job {id} has no output `{output}`"));
        }
        self.job.buffers[position]
            .expect
            .iter_mut()
            .for_each(|it| it.choices = Some(choices.clone().into()));
        Ok(())
    }

    fn choices(
        &mut self,
        template: &str,
        options: &Options,
    ) -> Result<Arc<Choices<Input>>, String> {
        let (names, mut inputs) =
            (templates::fillings(self.job, template, self.files)?, BTreeMap::new());
        self.take_room(names.len())?;
        for name in names {
            let input = self.array(&name, options)?;
            inputs.insert(name, input);
        }
        Ok(Choices::new(template, inputs).into())
    }

    fn fault(&mut self, position: usize, key: &str, message: String) {
        let path = format!("buffers.{}.{key}", self.job.buffers[position].name);
        self.faults.push(Fault::new(path, message));
    }

    fn array(&mut self, name: &str, options: &Options) -> Result<Input, String> {
        names::require(name, self.files)?;
        self.files.array(name, options)
    }

    fn take_room(&mut self, inputs: usize) -> Result<(), String> {
        let left = self.room.checked_sub(inputs);
        self.room = left.ok_or_else(|| format!("a job is limited to {MAX_INPUTS} inputs"))?;
        Ok(())
    }

    /// Reports every file that can't be read, not just the first.
    fn many(
        &mut self,
        position: usize,
        globs: &[String],
        options: &Options,
    ) -> Result<Vec<Input>, String> {
        let mut paths = Vec::new();
        for glob in globs {
            let found = names::expand(glob, self.files)?;
            self.take_room(found.len())?;
            paths.extend(found);
        }
        let mut inputs = Vec::new();
        for path in &paths {
            match self.files.array(path, options) {
                Ok(input) => inputs.push(input),
                Err(message) if self.faults.len() >= MAX_FAULTS => return Err(message),
                Err(message) => self.fault(position, "files", message),
            }
        }
        let axis = Axis::List(paths.iter().map(|path| path.as_str().into()).collect());
        self.job.axes.insert(self.job.buffers[position].name.clone(), axis);
        Ok(inputs)
    }

    fn upstream(&mut self, position: usize, from: &Upstream) -> Result<Vec<Input>, String> {
        let name = self.job.buffers[position].name.clone();
        let (id, output) = (from.job.unwrap_or(0), from.output.as_deref().unwrap_or(&name));
        if from.gather {
            return Ok(vec![self.files.gather(id, output)?]);
        }
        let (tasks, inputs): (Vec<_>, Vec<_>) = self.files.outputs(id, output)?.into_iter().unzip();
        self.take_room(inputs.len()).map_err(|limit| format!("{limit}; try `gather = true`"))?;
        match tasks.len() {
            0 => return Err(format!("job {id} has no output `{output}`")),
            1 if !self.job.zip.iter().flatten().any(|axis| *axis == name) => {
                self.job.axes.remove(&name);
            }
            _ => {
                let values = tasks.into_iter().map(|task| Value::Int(task.into()));
                self.job.axes.insert(name, Axis::List(values.collect()));
            }
        }
        Ok(inputs)
    }
}
