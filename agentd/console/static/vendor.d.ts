// The types of the libraries that the console serves under /vendor/.

declare module "*/xterm.mjs" {
  export * from "@xterm/xterm";
}

declare module "*/addon-fit.mjs" {
  export * from "@xterm/addon-fit";
}
