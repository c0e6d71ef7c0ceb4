//! Gives a [`Site`] made-up hardware: stand-in drivers, and a sysfs to match.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::{Site, built};

impl Site {
    /// Hides this machine's own GPUs and drivers from later commands, which also need
    /// `--sysfs sys`.
    pub fn use_made_up_machine(&mut self) {
        self.set_env("OCL_ICD_VENDORS", self.path("vendors"));
        self.set_env("OCL_ICD_FILENAMES", "");
        self.set_env("LD_LIBRARY_PATH", self.path("drivers"));
        for folder in ["vendors", "drivers", "sys"] {
            fs::create_dir_all(self.path(folder)).unwrap();
        }
        self.set_env("CUDA_HOME", self.path("cuda"));
        self.write("cuda/lib/libnvrtc.so.13", "");
        self.set_machine(&json!({}));
    }

    /// Installs a machine as `tests/e2e/devices/machines.toml` describes one. It may be called
    /// again while an agent runs, to change what is there.
    pub fn set_machine(&self, machine: &Value) {
        for (number, driver) in list(&machine["driver"]).iter().enumerate() {
            let library = self.install_stand_in(&format!("lib{number}.so"), driver);
            let named = driver["library"].as_str().unwrap_or(&library);
            self.replace(&format!("vendors/{number}.icd"), &format!("{named}\n"));
        }
        for library in ["libcuda.so", "libnvidia-ml.so.1"] {
            self.install_stand_in(library, &machine["nvidia"]);
        }
        for card in list(&machine["cards"]) {
            let folder = format!("sys/bus/pci/devices/{}", text(&card["pci"]));
            self.replace(&format!("{folder}/class"), "0x030000\n");
            self.replace(
                &format!("{folder}/vendor"),
                &format!("{:#06x}\n", card["vendor"].as_u64().unwrap()),
            );
        }
        if let Some(pci) = machine["boot_vga"].as_str() {
            self.replace(&format!("sys/bus/pci/devices/{pci}/boot_vga"), "1\n");
        }
        for (number, connector) in list(&machine["connectors"]).iter().enumerate() {
            let device = self.path("sys/bus/pci/devices").join(text(&connector["device"]));
            let card = format!("sys/class/drm/card{number}");
            for folder in [&device, &self.path(&card)] {
                fs::create_dir_all(folder).unwrap();
            }
            let _ = symlink(device, self.path(&card).join("device"));
            for (file, default) in [("status", "connected"), ("enabled", "enabled")] {
                let value = connector[file].as_str().unwrap_or(default);
                let file = format!("{card}-{}/{file}", text(&connector["name"]));
                self.replace(&file, &format!("{value}\n"));
            }
        }
    }

    fn install_stand_in(&self, name: &str, description: &Value) -> String {
        // Reached through a link, so that changing it leaves no trace in the libraries' folder.
        self.replace(&format!("drivers/descriptions/{name}"), &description.to_string());
        let library = self.path("drivers").join(name).display().to_string();
        let _ = symlink(format!("descriptions/{name}"), format!("{library}.json"));
        let _ = symlink(built("libkernq_standin.so"), &library);
        library
    }

    /// Writes a file so that no reader sees half of it.
    fn replace(&self, name: &str, contents: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::rename(self.write("next", contents), path).unwrap();
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
