export { cedarPolicy } from './cedar.ts';
export { allowList, type Policy, type PolicyContext } from './policy.ts';
