/** Outside proof that 32 bytes existed by some time. Unlike a witness, neither kind rules out a second history. */
export * from './evm.ts';
export * from './timestamp.ts';
