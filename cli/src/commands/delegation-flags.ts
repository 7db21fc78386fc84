import type { Flag } from '../command.ts';

/** The caller's side of cA2A, for `proxy` and `send`. The keys are those of the client's `delegationSchema`. */
export const delegationFlags: readonly Flag[] = [
  { spec: '--key <file>', help: 'sign each send with this cA2A key' },
  { spec: '--chain <file>', help: 'the delegation chain that ends in that key' },
  { spec: '--capability <name>', help: 'the capability to ask for, if the chain grants several' },
  { spec: '--seal', help: "encrypt each message's parts to the callee's channel key" },
  { spec: '--delegate <capability>', help: 'let the callee use this in calls of its own; repeatable', repeat: true },
  { spec: '--delegate-to <key>', help: "the callee's public key (default: the one in its offer)" },
  { spec: '--delegate-for <duration>', help: 'how long the callee may use it (default: 1h)' },
  { spec: '--callee-attestation <file>', help: 'what the callee must attest, in YAML or JSON' },
  { spec: '--attester <file>', help: 'how to attest this caller, in YAML or JSON' },
];
