//! Structured arrays, columns of tables, and the narrow floats.

use kernq_tests::{Site, Target, on_every_target};

use super::{ADD, fails, output, succeed, with_code};

on_every_target!(a_structured_array_is_an_array_of_structs);

fn structured(descr: &str, count: usize, data: &[u8]) -> Vec<u8> {
    let header = format!(
        "{:181}\n",
        format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({count},), }}")
    );
    [b"\x93NUMPY\x01\x00\xb6\x00", header.as_bytes(), data].concat()
}

fn a_structured_array_is_an_array_of_structs(target: Target) {
    let site = Site::new();
    let aligned = "[('tag', '|u1'), ('', '|V3'), ('at', '<f4', (2,))]";
    let bodies =
        |x: [f32; 2]| bytemuck::cast_slice(&[7, x[0].to_bits(), 0, 9, x[1].to_bits(), 0]).to_vec();
    site.write("bodies.npy", structured(aligned, 2, &bodies([1.0, 2.0])));
    site.write("want.npy", structured(aligned, 2, &bodies([8.0, 11.0])));
    let job = with_code(
        "buffers.old = { file = 'bodies.npy' }\nbuffers.new = { like = 'old', output = true, expect = 'want.npy' }
        steps = [{ copy = 'old', to = 'new' }, { kernel = 'push', global = ['new.size'], args = ['new'] }]",
        "typedef struct { unsigned char tag; float at[2]; } Body;
        KERNEL push(GLOBAL Body *b) { b[ID(0)].at[0] += b[ID(0)].tag; }",
    );
    site.run(target, &job).ok();
    let saved = std::fs::read(site.path("out/new.npy")).unwrap();
    assert!(
        saved.ends_with(&bodies([8.0, 11.0])) && String::from_utf8_lossy(&saved).contains(aligned)
    );

    site.write("want.npy", structured(aligned, 2, &bodies([8.0, 12.0])));
    fails(site.run(target, &job), "mismatch", &["1 of 2 elements", "[1]"]);
    site.write("bodies.npy", structured("[('tag', '|u1'), ('at', '<f4', (2,))]", 2, &[0; 18]));
    fails(site.run(target, &job), "argument", &["12 bytes", "9 bytes", "align=True"]);
}

#[test]
fn columns_are_picked_by_name_or_number() {
    let site = Site::new();
    let job = |columns: &str| {
        let buffer =
            format!("buffers.t = {{ file = 't.csv', columns = {columns}, output = true }}");
        site.run(
            Target::Cpu,
            &with_code(&format!("{buffer}\nsteps = [{{ set = 't', value = 0, count = 0 }}]"), ADD),
        )
    };
    for table in [
        "name,x,note,y\n\"Ash, tall\",1.5,,2\nElm,3,dry,4\n",
        "\u{feff}Survey\r\nname;x;note;y\r\nAsh;1,5;;2\r\nElm;3;dry;4\r\n",
        "# name x note y\nAsh 1.5 a 2\nElm 3 b 4\n",
        ",x,note,y\n0,1.5,,2\n1,3,dry,4\n",
    ] {
        site.write("t.csv", table);
        for columns in ["['y', 'x']", "[3, 1]"] {
            job(columns).ok();
            assert_eq!(output::<f64>(&site, "t"), [2.0, 1.5, 4.0, 3.0], "{table}");
        }
    }
    job("['z']").exits(2).says("no column `z`").says("`note`");
    site.write("t.csv", "name,x\nAsh,1\nElm, tall,2\n");
    job("['x']").exits(2).says("row 3");
    site.write("t.csv", "Ash,,1\nElm,2,3\n");
    job("[1]").exits(2).says("row 1, column 2");
}

#[test]
fn narrow_floats_are_read_checked_and_saved_as_f32() {
    let site = Site::new();
    let table = r#"{"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]},"e":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[4,6]}}"#;
    site.write(
        "m.safetensors",
        [&(table.len() as u64).to_le_bytes(), table.as_bytes(), b"\xc0\x3f\x00\xc0\x7e\x01"]
            .concat(),
    );
    let job =
        "steps = [{ kernel = 'bits', global = [1], args = ['w', 'y', { bf16 = 1.0 }] }]\n[buffers]
        w = { file = 'm.safetensors', member = 'w', expect = 'm.safetensors', output = true }
        e = { file = 'm.safetensors', member = 'e', output = true }
        f = { dtype = 'f8e5m2', data = [0.3, 57344, -inf], output = true }
        y = { dtype = 'u16', shape = [2], output = true }";
    let code =
        "KERNEL bits(GLOBAL ushort *w, GLOBAL ushort *y, ushort one) { y[0] = w[0]; y[1] = one; }";
    site.run(Target::Cpu, &with_code(job, code)).ok();
    assert_eq!(output::<u16>(&site, "y"), [0x3fc0, 0x3f80]);
    assert_eq!(output::<f32>(&site, "w"), [1.5, -2.0]);
    assert_eq!(output::<f32>(&site, "e"), [448.0, 1.0 / 512.0]);
    assert_eq!(output::<f32>(&site, "f"), [0.3125, 57344.0, f32::NEG_INFINITY]);
    site.run(Target::Cpu, &with_code(&job.replace("57344", "70000"), code))
        .exits(2)
        .says("does not fit f8e5m2");
    site.run(Target::Cpu, &with_code(&job.replace("member = 'e', ", ""), code))
        .exits(2)
        .says("`w`, `e`");
}

#[test]
fn a_large_narrow_output_is_widened_whole() {
    let job = "buffers.r = { dtype = 'bf16', shape = [1000001], random = 3, low = -2, high = 2, output = true }
        steps = [{ set = 'r', value = 1, offset = 1000000 }]";
    let values = output::<f32>(&succeed(Target::Cpu, job, ADD), "r");
    assert!(
        values.iter().all(|value| (-2.0..2.0).contains(value) && value.to_bits() & 0xffff == 0)
    );
    assert_eq!((values.len(), values[1_000_000]), (1_000_001, 1.0));
}
