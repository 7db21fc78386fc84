export { delegationOf, withDelegation } from './handler.ts';
export { channelEndpoint } from './offers.ts';
