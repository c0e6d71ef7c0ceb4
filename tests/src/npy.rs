//! `.npy` files, read and written with none of the product's code, so that tests check it.

use std::path::Path;

use bytemuck::Pod;

#[derive(Clone, Debug, PartialEq)]
pub struct Npy {
    /// NumPy's code for the type, such as `<f4`.
    pub descr: String,
    pub shape: Vec<u64>,
    pub data: Vec<u8>,
}

impl Npy {
    #[track_caller]
    pub fn parse(file: &[u8]) -> Self {
        assert_eq!(&file[..8], b"\x93NUMPY\x01\x00");
        let length = usize::from(u16::from_le_bytes([file[8], file[9]]));
        let (header, data) = file[10..].split_at(length);
        let header = std::str::from_utf8(header).unwrap();
        let between = |open, close| header.split_once(open).unwrap().1.split_once(close).unwrap().0;
        assert!(header.contains("'fortran_order': False"), "{header}");
        let sides = between("'shape': (", ')').split(',').map(str::trim).filter(|s| !s.is_empty());
        Self {
            descr: between("'descr': '", '\'').into(),
            shape: sides.map(|side| side.parse().unwrap()).collect(),
            data: data.into(),
        }
    }

    #[track_caller]
    pub fn values<T: Pod>(&self) -> Vec<T> {
        let values = bytemuck::pod_collect_to_vec(&self.data);
        assert_eq!(values.len() as u64, self.shape.iter().product::<u64>(), "not {}", self.descr);
        values
    }
}

pub fn write_npy<T: Pod>(path: impl AsRef<Path>, descr: &str, shape: &[u64], values: &[T]) {
    let sides: String = shape.iter().map(|side| format!("{side},")).collect();
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sides}), }}");
    let header = format!("{header:117}\n");
    let length = u16::try_from(header.len()).unwrap().to_le_bytes();
    let parts =
        [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), bytemuck::cast_slice(values)];
    std::fs::write(path, parts.concat()).unwrap();
}
