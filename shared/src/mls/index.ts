/**
 * MLS (RFC 9420) between a client and an endpoint, on ts-mls, as specs/mls.md has it. A group has two members and one
 * epoch. Requests are its PrivateMessages, and each reply is a stream of records under a key exported for that request.
 * Only the endpoint's pinned key is trusted, a key package is joined once, and no state seals twice.
 */
export { ClientGroup, EndpointGroup, KeyPackage, type OpenedMlsRequest, type SentRequest } from './group.ts';
export { ReplyOpener, type ReplyPart, ReplySealer } from './records.ts';
export { type EndpointSigner, isRefusalOf, type MlsRequest, readSealed, signRefusal } from './sealed.ts';
export { loadSuite, type Signer } from './suite.ts';
