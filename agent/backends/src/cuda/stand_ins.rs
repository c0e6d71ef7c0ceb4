//! What a slot's outstanding launches use in place of their arguments.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use cudarc::driver::sys;
use kernq_jobs::dtype::Layout;
use kernq_jobs::image::Image;

use super::check;
use super::memory::Memory;
use super::textures::Texture;
use crate::error::Result;

#[derive(Default)]
pub struct StandIns {
    textures: HashMap<(u64, Layout, Image), Rc<Texture>>,
    constants: HashMap<Vec<u8>, Memory>,
}

impl StandIns {
    pub fn texture(&mut self, address: u64, layout: &Layout, image: Image) -> Result<Rc<Texture>> {
        Ok(match self.textures.entry((address, layout.clone(), image)) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(place) => place.insert(Texture::new(layout, image)?.into()).clone(),
        })
    }

    /// The address of these bytes on the device, once the stream has got this far.
    pub fn constant(&mut self, bytes: &[u8], stream: sys::CUstream) -> Result<u64> {
        if let Some(memory) = self.constants.get(bytes) {
            return Ok(memory.0);
        }
        let memory = Memory::allocate(bytes.len() as u64)?;
        // SAFETY: both sides have this size, and pageable memory is copied before the call returns.
        check(unsafe {
            sys::cuMemcpyHtoDAsync_v2(memory.0, bytes.as_ptr().cast(), bytes.len(), stream)
        })?;
        Ok(self.constants.entry(bytes.into()).or_insert(memory).0)
    }
}
