// The ES module is a front on the CommonJS one, so a program that uses both has one copy.

export * from "./index.js";
