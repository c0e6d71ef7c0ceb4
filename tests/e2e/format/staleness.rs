//! A cached program, or a cached error, is used only while all that its build read is the same.

use kernq_tests::{Cluster, Outcome, Site, Target, on_every_target};

use super::{CUDA_WORDS, OPENCL_WORDS, fails, output, readable_folder};

on_every_target!(a_warm_executor_sees_the_nodes_headers_change, so_does_the_cache_on_disk);

/// Puts `GAIN` in `y`. The node's folders `first` and `second` are searched in that order.
fn job(site: &Site, target: Target, includes: &str) -> String {
    let (backend, words) =
        if target == Target::Cuda { ("cuda", CUDA_WORDS) } else { ("opencl", OPENCL_WORDS) };
    let folder = site.path("env/include").display().to_string();
    let includes = includes.replace("FOLDER", &folder);
    format!(
        "buffers.y = {{ dtype = 'i32', shape = [1], output = true }}
         steps = [{{ kernel = 'put', global = [1], args = ['y'] }}]
         [{backend}]
         options = ['-I {folder}/first', '-I{folder}/second']
         code = '''{words}{includes}\nKERNEL put(GLOBAL int *y) {{ *y = GAIN; }}'''\n"
    )
}

fn write(site: &Site, header: &str, text: &str) {
    site.write(&format!("env/include/{header}"), format!("{text}\n"));
}

#[track_caller]
fn gain(site: &Site, outcome: Outcome) -> i32 {
    outcome.ok();
    output(site, "y")[0]
}

fn cluster() -> Cluster {
    let mut site = Site::new();
    readable_folder(&mut site);
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &[]);
    cluster
}

fn follow_changes(site: &Site, target: Target, more_keys: &str) {
    let run = |includes| site.run(target, &(job(site, target, includes) + more_keys));
    let nested = "#include <outer.h>";
    write(site, "second/outer.h", "#include <gain.h>");
    fails(run(nested), "build", &["gain.h"]);
    write(site, "second/gain.h", "#define GAIN 1");
    assert_eq!(gain(site, run(nested)), 1, "a missing header has appeared");
    write(site, "second/gain.h", "#define GAIN 2");
    assert_eq!(gain(site, run(nested)), 2, "it is edited");
    write(site, "first/gain.h", "#define GAIN 3");
    assert_eq!(gain(site, run(nested)), 3, "another shadows it");

    let absolute = "#include \"FOLDER/far.h\"";
    let by_macro = "#define TEXT(x) #x\n#include TEXT(FOLDER/far.h)";
    for (includes, value) in [(absolute, 4), (absolute, 5), (by_macro, 6), (by_macro, 7)] {
        write(site, "far.h", &format!("#define GAIN {value}"));
        assert_eq!(gain(site, run(includes)), value, "{includes}");
    }
}

fn a_warm_executor_sees_the_nodes_headers_change(target: Target) {
    follow_changes(&cluster(), target, "");
}

#[test]
#[ignore = "needs an NVIDIA GPU and nvcc"]
fn nvidia_nvcc_sees_the_nodes_headers_change() {
    follow_changes(&cluster(), Target::Cuda, "compiler = 'nvcc'");
}

/// Each `run` has an agent of its own. Only a change adds to the cache.
fn so_does_the_cache_on_disk(target: Target) {
    let mut site = Site::new();
    readable_folder(&mut site);
    let job = job(&site, target, "#include <gain.h>");
    let entries = || {
        let found = Outcome::of(site.program("find").args(["home", "-path", "*/programs/*"]));
        found.ok().stdout.lines().count()
    };
    write(&site, "first/gain.h", "#define GAIN 1 +");
    fails(site.run(target, &job), "build", &[]);
    let before = entries();
    for (value, added) in [(1, 1), (2, 2), (1, 2)] {
        write(&site, "first/gain.h", &format!("#define GAIN {value}"));
        assert_eq!((gain(&site, site.run(target, &job)), entries()), (value, before + added));
    }
}

#[test]
fn a_drivers_variables_are_part_of_a_build() {
    let mut site = Site::new();
    let folder = readable_folder(&mut site);
    let job = job(&site, Target::Cpu, "#include <gain.h>");
    for (base, more) in [(10, 1), (20, 1), (20, 2)] {
        site.set_env("POCL_EXTRA_BUILD_FLAGS", format!("-DBASE={base} -I{}", folder.display()));
        write(&site, "gain.h", &format!("#define GAIN BASE + {more}"));
        assert_eq!(gain(&site, site.run(Target::Cpu, &job)), base + more);
    }
}
