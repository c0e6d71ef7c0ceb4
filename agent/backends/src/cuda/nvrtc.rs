//! NVRTC, loaded from the path at which it was found; cudarc tries only the loader's own paths.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use kernq_jobs::task::ErrorKind;
use libloading::Library;

use super::target::{Gpu, Output};
use super::toolkit::Installation;
use crate::error::{Error, Result};

type Program = *mut c_void;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Program,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type GetNumbers = unsafe extern "C" fn(*mut c_int) -> c_int;

pub struct Nvrtc {
    library: Library,
    _builtins: Option<Library>,
    pub installation: Installation,
    major: i32,
    /// Its full version and the number of its build.
    pub release: String,
    /// Such as 90 for `sm_90`, rising.
    pub architectures: Vec<i32>,
}

impl Nvrtc {
    /// The first installation that compiles for the GPU, into code that its driver can run.
    pub fn open(installations: &[Installation], gpu: Gpu) -> Result<Self> {
        let major = gpu.newest_cuda();
        let by_name = [major, major - 1]
            .map(|major| Installation { library: bare_name(major).into(), headers: Vec::new() });
        let mut refusals = String::new();
        for installation in installations.iter().chain(&by_name) {
            let path = installation.library.display();
            match Self::load(installation) {
                Ok(nvrtc) if nvrtc.major > gpu.driver_major => {
                    refusals += &format!(" {path} is newer than the driver.");
                }
                Ok(nvrtc) => match gpu.dropped_by(&nvrtc.architectures) {
                    None => return nvrtc.with_release(),
                    Some(why) => refusals += &format!(" {path} {why}."),
                },
                Err(error) if installation.library.is_absolute() => {
                    refusals += &format!(" {path} does not load: {error}.");
                }
                Err(_) => {}
            }
        }
        let package = match major {
            ..13 => format!("nvidia-cuda-nvrtc-cu{major}"),
            _ => format!("'nvidia-cuda-nvrtc=={major}.*'"),
        };
        let message = format!(
            "this node has no usable NVRTC, the library that compiles CUDA source.{refusals} \
             Install CUDA Toolkit {major} or run `pip install {package}`, set CUDA_HOME if \
             it is in an unusual place, and restart the agent"
        );
        Err(Error::task(ErrorKind::Build, message))
    }

    /// `nvrtcVersion` gives only two numbers. The rest is in the comment that PTX starts with.
    fn with_release(self) -> Result<Self> {
        let ptx = self.compile("", "empty", &[], &[])?.code.unwrap_or_default();
        Ok(Self { release: String::from_utf8_lossy(&ptx).into(), ..self })
    }

    fn load(installation: &Installation) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: these are NVIDIA's libraries, and the types are those of `nvrtc.h`. The list of
        // architectures has the length that the library asks for.
        unsafe {
            // NVRTC opens its builtins by name alone, which fails off the loader's paths unless
            // they are loaded already.
            let builtins = builtins(&installation.library).and_then(|path| Library::new(path).ok());
            let library = Library::new(&installation.library)?;
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<GetVersion>("nvrtcVersion")?(&mut major, &mut minor);
            library.get::<GetNumbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count.max(0) as usize];
            library.get::<GetNumbers>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            let (installation, release) = (installation.clone(), String::new());
            Ok(Self { library, _builtins: builtins, installation, major, release, architectures })
        }
    }

    /// Gives a cubin, or PTX if the options name a virtual architecture.
    pub fn compile(
        &self,
        text: &str,
        name: &str,
        options: &[String],
        headers: &[(&str, String)],
    ) -> Result<Output> {
        self.call(text, name, options, headers).map_err(|error| {
            Error::task(ErrorKind::Build, format!("this node's NVRTC is incomplete: {error}"))
        })
    }

    fn call(
        &self,
        text: &str,
        name: &str,
        options: &[String],
        headers: &[(&str, String)],
    ) -> std::result::Result<Output, libloading::Error> {
        let c_string = |text: &str| CString::new(text.replace('\0', " ")).unwrap_or_default();
        let (text, name) = (c_string(text), c_string(name));
        let options: Vec<_> = options.iter().map(|option| c_string(option)).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let headers =
            Vec::from_iter(headers.iter().map(|(name, text)| (c_string(name), c_string(text))));
        let (names, texts): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
        let (library, mut program) = (&self.library, null_mut());
        // SAFETY: the types are those of `nvrtc.h`, the strings outlive the program, and each
        // result is copied into memory of the size that the library asks for.
        unsafe {
            let create = library.get::<Create>("nvrtcCreateProgram")?;
            create(
                &mut program,
                text.as_ptr(),
                name.as_ptr(),
                names.len() as c_int,
                texts.as_ptr(),
                names.as_ptr(),
            );
            let compile = library.get::<Compile>("nvrtcCompileProgram")?;
            let compiled = compile(program, options.len() as c_int, options.as_ptr()) == 0;
            let get = |what: &str| {
                let mut size = 0;
                library.get::<GetSize>(&*format!("nvrtcGet{what}Size"))?(program, &mut size);
                let mut bytes = vec![0; size];
                if size > 0 {
                    library.get::<GetBytes>(&*format!("nvrtcGet{what}"))?(
                        program,
                        bytes.as_mut_ptr(),
                    );
                }
                Ok::<_, libloading::Error>(bytes)
            };
            let log = String::from_utf8_lossy(&get("ProgramLog")?).trim_end_matches('\0').into();
            let code = match get("CUBIN")? {
                _ if !compiled => None,
                cubin if cubin.is_empty() => Some(get("PTX")?),
                cubin => Some(cubin),
            };
            library.get::<Destroy>("nvrtcDestroyProgram")?(&mut program);
            Ok(Output { log, code })
        }
    }
}

fn bare_name(major: i32) -> String {
    match (std::env::consts::OS, major) {
        ("windows", 11) => "nvrtc64_112_0.dll".into(),
        ("windows", _) => format!("nvrtc64_{major}0_0.dll"),
        _ => format!("libnvrtc.so.{major}"),
    }
}

fn builtins(library: &Path) -> Option<PathBuf> {
    let files = std::fs::read_dir(library.parent()?).ok()?.flatten();
    let is_builtins = |name: &str| {
        name.starts_with("libnvrtc-builtins.so.") || name.starts_with("nvrtc-builtins64_")
    };
    files
        .filter(|file| is_builtins(&file.file_name().to_string_lossy()))
        .map(|file| file.path())
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::toolkit::Toolkit;

    /// Needs no GPU. With both NVRTC 12 and 13 installed, it sees one chosen over the other.
    #[test]
    #[ignore = "needs NVRTC"]
    fn nvidia_nvrtc_is_chosen_only_for_gpus_that_it_compiles_for() {
        let installed = Toolkit::find().nvrtc;
        let open = |architecture| Nvrtc::open(&installed, Gpu { architecture, driver_major: 13 });
        let newest = open(90).unwrap();
        assert!(newest.release.contains(&format!(", V{}.", newest.major)), "{}", newest.release);
        match open(61) {
            Ok(nvrtc) => {
                let output = nvrtc.compile("", "empty", &["-arch=sm_61".into()], &[]).unwrap();
                assert!(output.code.is_some(), "{}", output.log);
            }
            Err(error) => {
                let message = error.to_string();
                assert!(message.contains("sm_61") && message.contains("nvrtc-cu12"), "{message}");
            }
        }
    }
}
