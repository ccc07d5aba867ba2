// The second baseline: an extender on Go's standard library that parses a request and passes every node.
// It leaves the pod undecoded, which a real one could not.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
)

func main() {
	http.HandleFunc("/filter", func(w http.ResponseWriter, r *http.Request) {
		var args struct {
			Nodes     json.RawMessage
			NodeNames []string
		}
		if err := json.NewDecoder(r.Body).Decode(&args); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		reply, _ := json.Marshal(args)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		w.Write(reply)
	})
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
