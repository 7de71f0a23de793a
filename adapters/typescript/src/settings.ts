// What install() was told. A worker thread or a child process is given a copy.

export const settings = {
  /** In seconds. */
  waitForSidecar: 30,
  also: [] as string[],
};
