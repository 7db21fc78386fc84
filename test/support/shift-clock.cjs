// Moves the clock by CLOCK_SHIFT_MS. Named in NODE_OPTIONS, it reaches every thread and child process.
const shift = Number(process.env.CLOCK_SHIFT_MS);
const realNow = Date.now;

globalThis.Date = class extends Date {
  constructor(...parts) {
    super(...(parts.length > 0 ? parts : [realNow() + shift]));
  }

  static now() {
    return realNow() + shift;
  }
};
