// Answers with the page at the URL that is the request's body.
export default {
  async fetch(request) {
    return fetch(await request.text());
  },
};
