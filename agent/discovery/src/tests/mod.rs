mod desktops;
mod locators;
mod properties;
