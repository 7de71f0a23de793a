package proxy

func lineLimit() int { return maxLines }
