mod steps;
mod tasks;
