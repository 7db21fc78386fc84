import { A2A_METHODS } from '../a2a/methods.ts';

export { A2A_METHODS, type A2AMethod } from '../a2a/methods.ts';

/** Everything a call can ask for. An operation's position here is its code on the wire, so the list only grows. */
export const OPERATIONS = [
  ...A2A_METHODS,
  'GetAgentCard',
  'ListAgents',
  'IssueTokens',
  'GetChannelOffer',
  'ReadMailbox',
  'AckMailbox',
  'Probe',
  'ChangeVoucher',
  'GetKeyPackage',
  'GetRecordProof',
] as const;

export type Operation = (typeof OPERATIONS)[number];

/** An agent's name is one lower-case DNS label, since it is the authority of the inner request. */
export const AGENT_NAME = /^[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?$/;
